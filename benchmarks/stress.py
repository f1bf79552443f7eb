"""Many processes, kills and a size limit on each store, then an audit. See docs/reliability.md.

python -m benchmarks.stress [--target NAME] [--run NAME]

It starts its own Redis servers, and exits with 1 if an audit fails.
"""

import argparse
import asyncio
import itertools
import logging
import os
import random
import re
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

from lmcache import CachedLm, manage, open_store
from lmcache.testing import ScriptedLm
from tests.helpers import ask
from tests.redis_server import RedisServer, redis_cluster
from tests.reliability.helpers import Worker, append_line, bill, billed_lm, lines_of

TARGETS = ("sqlite", "json", "redis", "cluster")
PROCESSES, TASKS, PROMPTS = 8, 1000, 5000
KILLS = 100
LONG_CALLS, LONG_SECONDS = 2000, 30
MAX_BYTES, ANSWER_BYTES = 16 * 2**20, 20_000

EXPECTED_WARNINGS = re.compile("temperature|being evicted")
logging.getLogger("lmcache").addFilter(lambda said: not EXPECTED_WARNINGS.search(said.getMessage()))


@contextmanager
def empty_store(target):
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        if target == "redis":
            yield stack.enter_context(RedisServer()).url
        elif target == "cluster":
            yield stack.enter_context(redis_cluster())[0].url
        else:
            yield os.path.abspath("cache.sqlite" if target == "sqlite" else "shards")


def result_of(worker):
    return worker.result(patience=600)


async def in_tasks(count, prompts, call):
    async def take_turns():
        for prompt in rest:
            await call(prompt)

    rest = iter(prompts)
    await asyncio.gather(*(take_turns() for _ in range(count)))


async def ask_for_all(parent, location, seed):
    lm, answers = billed_lm(location, delay=0.1, padding=1000), {}
    prompts = list(range(PROMPTS))
    if seed % 2:  # The others keep in step, and so collide on every prompt.
        random.Random(seed).shuffle(prompts)

    async def call(prompt):
        answers[prompt] = (await lm.complete(ask(str(prompt)))).value.text[:16]

    await in_tasks(TASKS, prompts, call)
    return answers, lm.report().total.store_faults


def herd(location):
    started = time.monotonic()
    workers = [Worker(ask_for_all, location, seed) for seed in range(PROCESSES)]
    seen, faults = zip(*map(result_of, workers), strict=True)
    seconds = time.monotonic() - started
    return {"herd: calls a second": round(PROCESSES * PROMPTS / seconds)}, {
        "herd: paid twice": len(bill()) - PROMPTS,
        "herd: disagreements": sum(len({each[p] for each in seen}) > 1 for p in range(PROMPTS)),
        "herd: store faults": sum(faults),
    }


async def write_for_ever(parent, location, name):
    lm = billed_lm(location, padding=2000)

    async def call(prompt):
        result = await lm.complete(ask(prompt))
        append_line("returned", f"{prompt} {result.value.text[:16]}")

    await call(name)
    parent.send("writing")
    await in_tasks(16, (f"{name}.{number}" for number in itertools.count()), call)


async def count_lost(location, returned):
    lm, lost = CachedLm(ScriptedLm(lambda request: "lost"), open_store(location), "read-only"), 0
    for prompt, answer in returned:
        lost += (await lm.complete(ask(prompt))).value.text[:16] != answer
    return lost


def kills(location):
    chance = random.Random(0)
    for first in range(0, KILLS, 4):
        writers = [Worker(write_for_ever, location, str(first + each)) for each in range(4)]
        for writer in writers:
            writer.receive()
        for writer in writers:
            time.sleep(chance.uniform(0, 0.1))
            writer.close()
    returned = [line.split() for line in lines_of("returned")]
    checked = asyncio.run(manage.verify(open_store(location)))
    return {"kills: answers returned": len(returned)}, {
        "kills: answers lost": asyncio.run(count_lost(location, returned)),
        "kills: entries torn": len(checked.damaged) + len(checked.store_faults),
    }


async def lead(parent, location, calls, seconds):
    async def answer(request):
        if len(provider.requests) == calls:
            parent.send("leading")
        await asyncio.sleep(seconds)
        return "first"

    provider = ScriptedLm(answer)
    lm = CachedLm(provider, open_store(location))
    await in_tasks(calls, (ask(str(number)) for number in range(calls)), lm.complete)


def long_calls(location):
    leader = Worker(lead, location, LONG_CALLS, LONG_SECONDS)
    leader.receive()
    prompts = (ask(str(number)) for number in range(LONG_CALLS))
    asyncio.run(in_tasks(LONG_CALLS, prompts, billed_lm(location).complete))
    result_of(leader)
    return {}, {"long calls: paid twice": len(bill())}


def takeover(location):
    leader = Worker(lead, location, 1, 600)
    leader.receive()
    leader.close()  # Its claim is new, so this is the longest wait.
    started = time.monotonic()
    billed_lm(location).complete_sync(ask("0"))
    seconds = time.monotonic() - started
    return {"takeover: seconds": round(seconds, 1)}, {"takeover: late": int(seconds > 10)}


async def fill(parent, location, name):
    lm = billed_lm(location, padding=ANSWER_BYTES, max_bytes=MAX_BYTES)
    # Twice as many, since Redis compresses hex digits to a little over half.
    count = 10 * MAX_BYTES // ANSWER_BYTES // PROCESSES * (2 if "://" in location else 1) + 1
    await in_tasks(16, (ask(f"{name}.{number}") for number in range(count)), lm.complete)
    return lm.report().total.store_faults


def size_now(store, location):
    if "://" in location:
        return sum(store._backend.entry_sizes().values())
    size = 0
    for file in [*Path().glob("cache.sqlite*"), *Path().glob("shards/*/*.json")]:
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def overflow(location):
    workers = [Worker(fill, location, name) for name in range(PROCESSES)]
    store, peak = open_store(location), 0
    while any(worker.process.is_alive() for worker in workers):
        peak = max(peak, size_now(store, location))
        time.sleep(0.1)
    faults = sum(map(result_of, workers))
    sizes = {"peak": peak, "at the end": size_now(store, location)}
    figures = {f"size over limit: {when}": round(n / MAX_BYTES, 2) for when, n in sizes.items()}
    return figures, {"size: store faults": faults}


def main():
    runs = {run.__name__: run for run in (herd, long_calls, takeover, kills, overflow)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--run", action="append", choices=runs)
    options = parser.parse_args()
    targets, table, has_failed = options.target or TARGETS, defaultdict(list), False
    for target, run in itertools.product(targets, options.run or runs):
        with empty_store(target) as location:
            figures, must_be_zero = runs[run](location)
        print(target, figures | must_be_zero, file=sys.stderr)
        has_failed |= any(must_be_zero.values())
        for name, value in (figures | must_be_zero).items():
            table[name].append(f"{value:,}")
    for name, cells in {"": targets, "---": ["---"] * len(targets), **table}.items():
        print("|", " | ".join([name, *cells]), "|")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
