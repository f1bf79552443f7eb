"""One contender in a process of its own: `calls.py TASK CONTENDER FOLDER [ARGUMENTS]`.

Each task checks the answers and the number of provider calls, and prints its figure as JSON.
`misses` and `hits` work in turns, one for each line of their input: see turns.py.
"""

import asyncio
import gc
import json
import random
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from contenders import CONTENDERS, Contender, Provider
from turns import my_turns
from workload import ANSWER, conversation, prose

provider = Provider()


async def microseconds(contender: Contender, requests: list[Any], paid: int) -> list[float]:
    calls_before, times, call = len(provider.calls), [], contender.call
    for request in requests:
        started = perf_counter_ns()
        result = await call(request) if contender.is_async else call(request)
        times.append((perf_counter_ns() - started) / 1000)
        assert contender.text(result) == ANSWER
    assert len(provider.calls) - calls_before == paid, f"{len(provider.calls)} provider calls"
    return times


async def in_turns(contender: Contender, requests: list[Any], *, pays: bool) -> float:
    times: list[float] = []
    gc.collect()
    for part in my_turns(requests):
        times += await microseconds(contender, part, paid=len(part) * pays)
    return statistics.median(times)


def prepared(contender: Contender, size: str, count: str) -> list[Any]:
    requests = [contender.prepare(conversation(size, number)) for number in range(int(count))]
    random.Random(len(provider.calls)).shuffle(requests)  # Hits come in another order than writes.
    return requests


async def misses(contender: Contender, size: str, count: str) -> float:
    return await in_turns(contender, prepared(contender, size, count)[::-1], pays=True)


async def hits(contender: Contender, size: str, count: str) -> float:
    return await in_turns(contender, prepared(contender, size, count), pays=False)


async def hits_after_misses(contender: Contender, size: str, count: str) -> float:
    await microseconds(contender, prepared(contender, size, count), paid=int(count))
    return await hits(contender, size, count)


async def misses_a_second(contender: Contender, size: str, count: str) -> float:
    """With 200 calls in flight, as tasks or else as threads, to a provider that takes 10 ms."""
    warming, *requests = prepared(contender, size, count)
    await microseconds(contender, [warming], paid=1)
    provider.delay, queue = 0.01, iter(requests)

    async def call_in_turn() -> list[Any]:
        return [await contender.call(request) for request in queue]

    gc.collect()
    started = perf_counter_ns()
    if contender.is_async:
        results = list(chain(*await asyncio.gather(*(call_in_turn() for _ in range(200)))))
    else:
        with ThreadPoolExecutor(200) as threads:
            results = list(threads.map(contender.call, requests))
    seconds = (perf_counter_ns() - started) / 1e9
    assert [contender.text(result) for result in results] == [ANSWER] * len(requests)
    assert len(provider.calls) == int(count), f"{len(provider.calls)} provider calls"
    return len(requests) / seconds


async def paid_for_100_at_once(contender: Contender) -> int:
    provider.delay = 2
    requests = [contender.prepare(conversation("2 KB", 0))] * 100
    if contender.is_async:
        await asyncio.gather(*map(contender.call, requests))
    else:
        with ThreadPoolExecutor(100) as threads:
            # Not their results: some of LangChain's fail to write, after they have paid.
            wait([threads.submit(contender.call, request) for request in requests])
    return len(provider.calls)


async def converse_for_200_turns(contender: Contender) -> None:
    turns = [{"role": "user", "content": prose(turn, 1000)} for turn in range(200)]
    requests = [contender.prepare(turns[: end + 1]) for end in range(200)]
    await microseconds(contender, requests, paid=200)


TASKS = [
    misses,
    hits,
    hits_after_misses,
    misses_a_second,
    paid_for_100_at_once,
    converse_for_200_turns,
]

if __name__ == "__main__":
    task_name, name, folder, *arguments = sys.argv[1:]
    task = {each.__name__: each for each in TASKS}[task_name]
    made = CONTENDERS[name](provider, Path(folder))
    warnings.simplefilter("ignore")  # LangChain's cache warns of a deprecation.
    print(json.dumps(asyncio.run(task(made, *arguments))))
