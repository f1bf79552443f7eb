"""The viewer's pages on a large store: how soon each answers, when it is whole, and its size.

    python benchmarks/view.py [--entries 100000] [--calls 10000] [--store sqlite]

The store is filled through `Runtime` with the 2 KB workload. Its last two runs are of a solver and
a judge, whose instructions differ, so half the calls of the second ask something else and get
another answer. Each page is asked for once of a running `lmcache view`, in order, and again for as
long as it says that it is unfinished. Prints JSON.
"""

import argparse
import asyncio
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import httpx2
from workload import conversation, prose

from lmcache import LmRequest, Role, Runtime, manage, scope
from lmcache.testing import ScriptedLm


async def record(name: str | None, numbers: range, instructions: str | None = None) -> str:
    """Returns the run's id."""
    lm = ScriptedLm(lambda request: prose(request.messages[0].text[:20], 1000), usd="0.002")
    roles = {"solver": Role(lm, "model"), "judge": Role(lm, "model", system=instructions)}
    async with Runtime(roles, name=name) as run:
        for number in numbers:
            with scope(label=f"problem-{number}"):
                request = LmRequest(model="model", messages=conversation("2 KB", number))
                solution = await run["solver"].complete(request)
                if instructions:
                    await run["judge"].complete(solution.value.text)
            lm.requests.clear()
    return (await manage.runs("last")).summary.id


def measure(client: httpx2.Client, path: str) -> dict:
    started, slowest, largest = time.perf_counter(), 0.0, 0
    while True:
        reply = client.get(path).raise_for_status()
        slowest = max(slowest, reply.elapsed.total_seconds())
        largest = max(largest, len(reply.content))
        if path == "/" or "data-unfinished" not in reply.text:
            whole = round(time.perf_counter() - started, 2)
            return {
                "answers_in": round(slowest, 2),
                "whole_in": whole,
                "kilobytes": largest // 1000,
            }


def measure_pages(entries: int, calls: int) -> dict:
    problems = calls // 2
    asyncio.run(record(None, range(problems, entries - calls)))
    before = asyncio.run(record("before", range(problems), "Is it right?"))
    after = asyncio.run(record("after", range(problems), "Is it right and whole?"))
    pages = {
        "runs": "/",
        "a run": f"/runs/{after}",
        "a run, sorted by cost": f"/runs/{after}?sort=cost&page=2",
        "a hit": f"/runs/{after}/calls/1",
        "a miss, with why": f"/runs/{after}/calls/2",
        "two runs": f"/compare/{before}/{after}",
        "two runs, next page": f"/compare/{before}/{after}?page=2",
        "the store": "/entries",
        "the store, next page": "/entries?page=2",
        "a common word": "/entries?text=total",
        "a text that no entry has": "/entries?text=no-such-words",
    }
    command = [sys.executable, "-m", "lmcache", "view", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            address = re.search(r"http://\S+", viewer.stdout.readline())[0]
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:
                return {name: measure(client, path) for name, path in pages.items()}
        finally:
            viewer.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--store", default="sqlite", help="sqlite, json or a redis:// URL")
    args = parser.parse_args()
    os.environ["LMCACHE_STORE"] = args.store
    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        pages = measure_pages(args.entries, args.calls)
    print(json.dumps({"machine": machine, **vars(args), "pages": pages}, indent=2))


if __name__ == "__main__":
    main()
