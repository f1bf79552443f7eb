"""Hits in a SQLite store of many entries: `scale.py fill|read FILE ENTRIES`.

10,000 entries, spread evenly through the store, have a 2 KB request and are the ones read. The
others have a one-line request. All have the 1 KB answer.
"""

import asyncio
import json
import random
import resource
import statistics
import sys
from collections.abc import AsyncIterator
from time import perf_counter_ns

from contenders import Provider, as_request
from workload import ANSWER, MODEL, conversation

from lmcache import CachedLm, Cost, LmCacheEntry, LmCacheKey, LmRequest, SqliteLmCache, manage

READ = 10_000
provider = Provider()


class MadeUpStore:
    """Copying from it writes in batches, which a million separate calls would not."""

    def __init__(self, entries: int) -> None:
        self._every = entries // READ
        self._numbers = {self._key(number): number for number in range(entries)}

    def _request(self, number: int) -> LmRequest:
        if number % self._every:
            return as_request([{"role": "user", "content": f"Question {number}"}])
        return as_request(conversation("2 KB", number // self._every))

    def _key(self, number: int) -> LmCacheKey:
        return LmCacheKey.for_request(provider.fingerprint(), self._request(number))

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        for key in self._numbers:
            yield key

    async def read(self, key: LmCacheKey) -> LmCacheEntry:
        return LmCacheEntry(
            key=key,
            provider=provider.id(),
            fingerprint=provider.fingerprint(),
            model=MODEL,
            cost=Cost(llm_calls=1),
            response=provider.response,
            request=self._request(self._numbers[key]),
        )

    get = read
    put = delete = NotImplemented


async def fill(store: SqliteLmCache, entries: int) -> None:
    assert (await manage.copy(MadeUpStore(entries), store)).written == entries


async def read(store: SqliteLmCache, entries: int) -> dict[str, float]:
    lm, times = CachedLm(provider, store), []
    for number in random.Random(0).sample(range(READ), READ):
        request = as_request(conversation("2 KB", number))
        started = perf_counter_ns()
        result = await lm.complete(request)
        times.append(perf_counter_ns() - started)
        assert result.value.text == ANSWER
    assert not provider.calls
    await store.aclose()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"hit": statistics.median(times) / 1000, "memory": megabytes}


if __name__ == "__main__":
    task, file, entries = sys.argv[1:]
    work = {"fill": fill, "read": read}[task](SqliteLmCache(file), int(entries))
    print(json.dumps(asyncio.run(work)))
