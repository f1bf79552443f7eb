"""The commands on a large SQLite store: how long they take, and how their memory grows.

    python benchmarks/management.py [--entries 100000] [--runs 5]

Each command is a new process, timed from start to exit with the file in the page cache. The store
is filled through `CachedLm` with the 2 KB workload, and every second entry has a hit. Prints JSON.
It needs Linux or macOS, and about 15 KB of temporary disk for each entry.
"""

import argparse
import asyncio
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

from workload import ANSWER, conversation

ROLES = ("solver", "judge", "planner")


class Finished(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def fill(path: Path, entries: int) -> str:
    """The newest entry is the first again, with a space added. Returns the first one's key."""
    # Not at the top: a child's peak memory starts from its parent's, which must stay small.
    from lmcache import CachedLm, LmRequest, SqliteLmCache, scope
    from lmcache.testing import ScriptedLm

    def request(number: int, added: str = "") -> LmRequest:
        messages = conversation("2 KB", number)
        messages[-1]["content"] += added
        return LmRequest(model=f"model-{number % 4}", messages=messages)

    async def record() -> str:
        provider = ScriptedLm(lambda request: ANSWER, usd="0.002")
        async with SqliteLmCache(path) as store:
            lm = CachedLm(provider, store, on_error="raise")
            for number in range(entries - 1):
                asked = request(number)
                with scope(role=ROLES[number % len(ROLES)]):
                    for _ in range(1 + number % 2):
                        await lm.complete(asked)
                provider.requests.clear()
            await lm.complete(request(0, " "))
            return str(lm.key_for(request(0)))

    return asyncio.run(record())


def command(folder: Path, *arguments: object) -> Finished:
    # With compiled modules, as an installed package has.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "compiled"),
    }
    line = [sys.executable, "-m", "lmcache", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{' '.join(line)} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Finished(output, round(seconds, 3), round(cpu_seconds, 3), round(peak_bytes / 1e6, 1))


def time_answers(folder: Path, store: Path, entries: int, first_key: str, runs: int) -> dict:
    expected = {
        "--version": "lmcache",
        "stats": f"{entries:,} entries",
        "ls": "model-0",
        "ls --model model-1 --role judge": "judge",
        "why": f"nearest  {first_key[:8]}",
        "ls --text no-such-words": "no entries",
    }
    figures = {}
    for line, sought in expected.items():
        done = [command(folder, "--store", store, *line.split()) for _ in range(1 + runs)][1:]
        if any(sought not in each.output for each in done):
            sys.exit(f"lmcache {line} did not print {sought!r}:\n{done[0].output}")
        seconds = [each.seconds for each in done]
        cpu = median(each.cpu_seconds for each in done)
        figures[line] = {"median": median(seconds), "worst": max(seconds), "median_cpu": cpu}
    return figures


def measure_moves(folder: Path, store: Path, entries: int) -> dict:
    export, target = folder / "export.jsonl", folder / "target.sqlite"
    figures = {}
    for line in (
        ("export", export, "--store", store),
        ("import", export, "--store", target),
        ("copy", store, target),
    ):
        target.unlink(missing_ok=True)
        done = command(folder, *line, "--json")
        if json.loads(done.output)["written"] != entries:
            sys.exit(f"lmcache {line[0]} did not write {entries:,} entries: {done.output}")
        figures[line[0]] = {name: each for name, each in done._asdict().items() if name != "output"}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    results = {"machine": machine, "entries": args.entries, "moves_by_entries": {}}
    for entries in (args.entries // 10, args.entries):
        with tempfile.TemporaryDirectory() as name:
            folder, store = Path(name), Path(name, "cache.sqlite")
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                first_key = pool.submit(fill, store, entries).result()
            command(folder, "verify", "--help")  # Compiles the modules.
            if entries == args.entries:
                results["file_megabytes"] = round(store.stat().st_size / 1e6, 1)
                results["seconds"] = time_answers(folder, store, entries, first_key, args.runs)
            results["moves_by_entries"][entries] = measure_moves(folder, store, entries)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
