"""Workers that plan, ask one question that they all share, and then use its answer."""

import asyncio
import itertools
import random
from concurrent.futures import ThreadPoolExecutor, as_completed

from lmcache import Role, Runtime
from lmcache.testing import ScriptedLm
from tests.helpers import ask as request

SHARED = "Pick a number."


def slow_lm(seed=0, longest=0.02, first=1):
    """No two answers are alike, and each takes its own time."""
    numbers, chance = itertools.count(first), random.Random(seed)

    async def answer(request):
        await asyncio.sleep(chance.uniform(0, longest))
        return f"answer {next(numbers)}"

    return ScriptedLm(answer, usd="0.01")


def runtime(lm, **options):
    return Runtime({"worker": Role(lm, "m", repeats="distinct")}, **options)


async def as_tasks(ask, workers):
    printed = []

    async def work(number):
        await ask(f"Plan {number}.")
        shared = await ask(SHARED)
        printed.append((number, await ask(f"Worker {number} uses {shared}.")))

    await asyncio.gather(*map(work, range(workers)))
    return printed


async def as_they_complete(ask, workers):
    printed = []

    async def plan(number):
        await ask(f"Plan {number}.")
        return number

    async def go_on(number):
        printed.append((number, await ask(f"Worker {number} uses {await ask(SHARED)}.")))

    plans = [asyncio.create_task(plan(number)) for number in range(workers)]
    later = [asyncio.create_task(go_on(await each)) for each in asyncio.as_completed(plans)]
    await asyncio.gather(*later)
    return printed


def in_threads(ask, workers):
    printed = []

    def work(number):
        ask(f"Plan {number}.")
        shared = ask(SHARED)
        printed.append((number, ask(f"Worker {number} uses {shared}.")))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    return printed


def as_threads_complete(ask, workers):
    printed = []

    def go_on(number):
        printed.append((number, ask(f"Worker {number} uses {ask(SHARED)}.")))

    with ThreadPoolExecutor(2 * workers) as pool:
        plans = {pool.submit(ask, f"Plan {number}."): number for number in range(workers)}
        later = [pool.submit(go_on, plans[each]) for each in as_completed(plans)]
    for each in later:
        each.result()
    return printed


def run_workers(program, lm, workers=8):
    """What `program` printed, with `lm` a role or a `CachedLm`."""

    async def ask(prompt):
        return (await lm.complete(request(prompt))).value.text

    if asyncio.iscoroutinefunction(program):
        return asyncio.run(program(ask, workers))
    return program(lambda prompt: lm.complete_sync(request(prompt)).value.text, workers)
