"""What recording, following and reading runs cost: `runs.py [CALLS]` prints its figures as JSON.

Times are processor time, and `ordering_seconds` has the clock's too. Every run's hits are counted,
and every diff's cause is checked. CALLS, 100,000 by default, is the size of the large runs.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from workload import ANSWER, MODEL, conversation, prose

from lmcache import Cost, LmCacheEntry, LmRequest, LmResponse, Message, Role, Runtime, scope
from lmcache.cache.backend import catalog_of
from lmcache.testing import ScriptedLm

HITS, TURN = 6400, 128
QUICK_CALLS, WORKERS = 10_000, 25


def runtime(answers=(), delay=0.0, repeats="same", **options) -> Runtime:
    role = Role(ScriptedLm(answers, delay=delay, usd="0.001"), MODEL, repeats=repeats)
    return Runtime({"judge": role}, **options)


def unrecorded(run: Runtime) -> Runtime:
    role = run["judge"]
    role._engine = replace(role._engine)
    role._engine.order = None
    return run


async def fill(calls: Iterator[tuple[LmRequest, str]]) -> None:
    async with runtime() as run:
        batch = []
        for request, answer in calls:
            names = {"provider": "scripted", "fingerprint": "scripted", "model": MODEL}
            cost = Cost(llm_calls=1, input_tokens=500, output_tokens=250, seconds=1.5, usd="0.001")
            response = LmResponse(assistant=Message.assistant(answer))
            key = run["judge"].key_for(request)
            batch.append(
                LmCacheEntry(key=key, cost=cost, response=response, request=request, **names)
            )
            if len(batch) == 1000:
                await catalog_of(run.store).restore(batch, replace=False)
                batch = []
        await catalog_of(run.store).restore(batch, replace=False)


async def hit_microseconds() -> dict[str, float]:
    """A 2 KB hit through a role, on SQLite. The three take turns, so that noise falls on all."""
    prompts = [conversation("2 KB", number) for number in range(HITS)]
    await fill((LmRequest(model=MODEL, messages=each), ANSWER) for each in prompts)
    runs = {"unrecorded": unrecorded(runtime()), "recorded": runtime()}
    async with runtime() as before:
        for each in prompts:
            await before["judge"].complete(each)
    runs["following"] = runtime()
    seconds = dict.fromkeys(runs, 0.0)
    for start in range(0, HITS, TURN):
        for name, run in runs.items():
            role, began = run["judge"], time.process_time()
            for each in prompts[start : start + TURN]:
                await role.complete(each)
            seconds[name] += time.process_time() - began if start else 0
    for run in runs.values():
        await run.aclose()
        assert run.report().total.hits == HITS
    return {name: round(each / (HITS - TURN) * 1e6, 1) for name, each in seconds.items()}


def ordering_seconds(host: str) -> dict[str, object]:
    """Workers that each make calls of 1 ms in a row, every other one to a request they share."""
    steps = range(QUICK_CALLS // WORKERS // 2)

    def timed(run: Runtime, hits: int) -> dict[str, float]:
        role, began = run["judge"], (time.perf_counter(), time.process_time())

        async def work(worker: int) -> None:
            for step in steps:
                await role.complete(f"{worker} {step}")
                await role.complete("shared")

        async def gathered() -> None:
            await asyncio.gather(*map(work, range(WORKERS)))

        def block(worker: int) -> None:
            for step in steps:
                role.complete_sync(f"{worker} {step}")
                role.complete_sync("shared")

        with run, ThreadPoolExecutor(WORKERS) as pool:
            asyncio.run(gathered()) if host == "tasks" else list(pool.map(block, range(WORKERS)))
            clock, processor = time.perf_counter() - began[0], time.process_time() - began[1]
        assert run.report().total.hits == hits
        return {"clock": round(clock, 2), "processor": round(processor, 2)}

    def made(store: str, **options) -> Runtime:
        return runtime(lambda _: ANSWER, 0.001, "distinct", store=f"./{host}-{store}.db", **options)

    return {
        "live, unrecorded": timed(unrecorded(made("a")), 0),
        "live, recorded": timed(made("b"), 0),
        "hits, in no order": timed(unrecorded(made("b")), QUICK_CALLS),
        "replay": timed(made("b", replay="last"), QUICK_CALLS),
        "rerun": timed(made("b"), QUICK_CALLS),
    }


def judged(count: int, system: str) -> Iterator[tuple[LmRequest, str]]:
    for number in range(count):
        messages = [Message.system(system), Message.user(prose(number, 300))]
        is_right = system == "Grade." or number % 50 > 0
        yield LmRequest(model=MODEL, messages=messages), json.dumps({"correct": is_right})


async def judge_all(count: int, system: str, is_labelled: bool, **options) -> None:
    async with runtime(**options) as run:
        for number, (request, _) in enumerate(judged(count, system)):
            with scope(label=number if is_labelled else None):
                await run["judge"].complete(request)
    assert run.report().total.hits == count


def cost_of(*arguments: str, prints: str = "") -> dict[str, float]:
    with tempfile.TemporaryFile("w+") as out:
        child = subprocess.Popen([sys.executable, *arguments], stdout=out, stderr=out)
        _, status, used = os.wait4(child.pid, 0)
        out.seek(0)
        assert prints in (printed := out.read()) and status == 0, printed[:2000]
    return {"seconds": round(used.ru_utime + used.ru_stime, 2), "MB": used.ru_maxrss // 1024}


async def make_large_runs(count: int) -> None:
    for name, system in (("a", "Grade."), ("b", "Grade strictly.")):
        await fill(judged(count, system))
        await judge_all(count, system, True, run_dir=name, store="sqlite")
        await judge_all(count, system, False, run_dir=f"bare-{name}", store="sqlite")
    await judge_all(count // 4, "Grade.", True, run_dir="quarter", store="sqlite")
    for _ in range(200):
        await judge_all(100, "Grade.", True)


def large_runs(count: int) -> dict[str, object]:
    cost_of(__file__, "make", str(count))  # Apart, since a child starts with its parent's peak.
    command, cause = ("-m", "lmcache"), "judge calls: `system` differs"
    return {
        "runs, of 200": cost_of(*command, "runs", "-n", "0", prints="runs.py"),
        "runs RUN": cost_of(*command, "runs", "a", prints=f"{count:,}"),
        "runs RUN --json": cost_of(*command, "runs", "a", "--json", prints=f'"number": {count},'),
        "diff, nothing changed": cost_of(*command, "diff", "a", "a", prints="Nothing changed"),
        "diff, all changed": cost_of(*command, "diff", "a", "b", prints=cause),
        "diff, all changed, no labels": cost_of(*command, "diff", "bare-a", "bare-b", prints=cause),
        "replay of a quarter": cost_of(__file__, "replay", str(count // 4), "quarter"),
        "replay": cost_of(__file__, "replay", str(count), "a"),
    }


def main(count: int) -> None:
    figures = {}
    for name, measure in {
        "large runs": lambda: large_runs(count),
        "hit_microseconds": lambda: asyncio.run(hit_microseconds()),
        "ordering_seconds": lambda: {host: ordering_seconds(host) for host in ("tasks", "threads")},
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            figures[name] = measure()
            os.chdir("..")
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make", count]:
            asyncio.run(make_large_runs(int(count)))
        case ["replay", count, run]:
            asyncio.run(judge_all(int(count), "Grade.", True, replay=run))
        case given:
            main(int(given[0]) if given else 100_000)
