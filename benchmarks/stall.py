"""The event loop's longest stall in 10,000 mixed calls, 200 at a time: `stall.py STORE`.

Half repeat an earlier request, some while it is still in flight. One in five streams, and one in
twenty is of 100 KB. The provider takes 5 ms.
"""

import asyncio
import gc
import json
import random
import sys
from time import perf_counter

from contenders import Provider, as_request
from workload import ANSWER, conversation

from lmcache import CachedLm, LmRequest, open_store

CALLS, AT_ONCE = 10_000, 200
TICK_SECONDS = 0.001


def mixed_requests() -> list[LmRequest]:
    chance, requests = random.Random(0), []
    for number in range(CALLS):
        if requests and chance.random() < 0.5:
            requests.append(chance.choice(requests))
        else:
            size = "100 KB" if chance.random() < 0.05 else "2 KB"
            requests.append(as_request(conversation(size, number)))
    return requests


async def longest_stall(location: str) -> dict[str, float]:
    provider, requests, lateness = Provider(), mixed_requests(), []
    provider.delay = 0.005
    lm, queue = CachedLm(provider, open_store(location), on_error="raise"), enumerate(requests)

    async def call() -> None:
        for number, request in queue:
            if number % 5:
                result = await lm.complete(request)
            else:
                result = [event async for event in lm.stream(request)][-1].metered
            assert result.value.text == ANSWER

    async def tick() -> None:
        while True:
            started = perf_counter()
            await asyncio.sleep(TICK_SECONDS)
            lateness.append(perf_counter() - started - TICK_SECONDS)

    gc.collect()
    gc.freeze()  # The collector would otherwise walk the benchmark's own 10,000 requests.
    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    await asyncio.gather(*(call() for _ in range(AT_ONCE)))
    ticker.cancel()
    assert len(provider.calls) == len(set(map(id, requests)))
    lateness.sort()
    return {"longest": lateness[-1] * 1000, "p99": lateness[len(lateness) * 99 // 100] * 1000}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(longest_stall(sys.argv[1]))))
