"""Every figure in docs/performance.md: `uv run --group bench benchmarks/run.py [PART...]`."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from turns import take_turns
from workload import SIZES

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from tests.redis_server import RedisServer  # noqa: E402

COUNTS = {"2 KB": 2000, "100 KB": 200}
IN_MEMORY = ["lmcache memory", "by hand, dict"]
DURABLE = [
    *("lmcache SQLite", "lmcache role", "lmcache role, given dicts", "lmcache JSON"),
    *("lmcache Redis", "by hand, diskcache", "by hand, diskcache, text only", "DSPy", "LangChain"),
]
UNCACHED = ["no cache", "DSPy, no cache"]
PEERS = ["lmcache SQLite", "by hand, diskcache", "DSPy", "LangChain"]
RATIOS = [
    ("hit", "lmcache SQLite", "by hand, diskcache"),
    ("hit", "lmcache JSON", "by hand, diskcache"),
    ("hit", "lmcache memory", "by hand, dict"),
    ("hit", "DSPy", "lmcache SQLite"),
    ("hit", "LangChain", "lmcache SQLite"),
    ("hit", "lmcache role", "lmcache SQLite"),
    ("miss adds", "lmcache SQLite", "DSPy"),
]


def measured(script: str, *arguments: object) -> Any:
    command = [sys.executable, HERE / script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    names = list(header)
    for row in (names, ["---"] * len(names), *rows):
        print(f"| {' | '.join(map(cell, row))} |")
    print(flush=True)


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
    return "" if value is None else str(value)


@contextmanager
def empty_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lmcache-bench-") as folder:
        yield Path(folder)


def calls(options: argparse.Namespace) -> None:
    """Each figure is the median of its rounds' medians."""
    times: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with RedisServer() as redis:
        os.environ["BENCH_REDIS_URL"] = redis.url
        for _ in range(options.rounds):
            for size in SIZES:
                redis.admin("FLUSHALL")
                for what, name, taken in one_round(size):
                    times[what, name, size].append(taken)
    usual = {name: statistics.median(each) for name, each in times.items()}
    for name, size in product(DURABLE, SIZES):
        uncached = usual["miss", "DSPy, no cache" if name == "DSPy" else "no cache", size]
        usual["miss adds", name, size] = usual["miss", name, size] - uncached
    columns = [(what, size) for what in ("hit", "miss adds") for size in SIZES]
    table(
        ["µs", *(f"{what}, {size}" for what, size in columns)],
        (
            [name, *(usual.get((what, name, size)) for what, size in columns)]
            for name in IN_MEMORY + DURABLE
        ),
    )
    table(
        ["ratio", *SIZES],
        (
            [f"{what}: {a} / {b}", *(usual[what, a, s] / usual[what, b, s] for s in SIZES)]
            for what, a, b in RATIOS
        ),
    )
    if options.chart:
        shown = ["lmcache SQLite", "lmcache JSON", *PEERS[1:]]
        hits = {size: {name: usual["hit", name, size] for name in shown} for size in SIZES}
        # Not in this process, whose peak memory each later child would report as its own.
        subprocess.check_call([sys.executable, HERE / "chart.py", json.dumps(hits), options.chart])


def one_round(size: str) -> Iterator[tuple[str, str, float]]:
    def together(what: str, tasks: dict[str, str]) -> Iterator[tuple[str, str, float]]:
        for name in tasks:
            (folder / name).mkdir(exist_ok=True)
        figures = take_turns(
            [sys.executable, HERE / "calls.py", task, name, folder / name, size, str(COUNTS[size])]
            for name, task in tasks.items()
        )
        return ((what, name, figure) for name, figure in zip(tasks, figures, strict=True))

    with empty_folder() as folder:
        yield from together("miss", dict.fromkeys(UNCACHED + DURABLE, "misses"))
        os.sync()  # Or the readers would compete with the writing out.
        in_memory = dict.fromkeys(IN_MEMORY, "hits_after_misses")
        yield from together("hit", dict.fromkeys(DURABLE, "hits") | in_memory)


def flight(options: argparse.Namespace) -> None:
    """Misses a second with 200 in flight. DSPy is given the better of its two ways."""
    names = ("lmcache SQLite", "DSPy, async", "DSPy")
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _, size, name in product(range(options.rounds), SIZES, names):
        with empty_folder() as folder:
            rate = measured("calls.py", "misses_a_second", name, folder, size, 3 * COUNTS[size])
            rates[name, size].append(rate)
    ours, *theirs = ([max(rates[name, size]) for size in SIZES] for name in names)
    ratios = [a / max(b, c) for a, b, c in zip(ours, *theirs, strict=True)]
    rows = zip((*names, "ratio"), (ours, *theirs, ratios), strict=True)
    table(["misses a second", *SIZES], ([name, *row] for name, row in rows))


def peers(options: argparse.Namespace) -> None:
    rows = []
    for name in PEERS:
        with empty_folder() as first, empty_folder() as second:
            paid = measured("calls.py", "paid_for_100_at_once", name, first)
            measured("calls.py", "converse_for_200_turns", name, second)
            size = sum(path.stat().st_size for path in second.rglob("*") if path.is_file())
            rows.append([name, paid, size / 1e6])
    table(["", "paid for 100 identical calls at once", "MB for 200 turns"], rows)


def scale(options: argparse.Namespace) -> None:
    reads: dict[int, list[dict[str, float]]] = {10_000: [], 1_000_000: []}
    with empty_folder() as folder:
        for entries in reads:
            measured("scale.py", "fill", folder / f"{entries}.sqlite", entries)
        os.sync()
        for _ in range(2 * options.rounds):
            for entries, found in reads.items():
                found.append(measured("scale.py", "read", folder / f"{entries}.sqlite", entries))
    table(
        ["entries", "hit, µs", "peak memory, MB"],
        (
            [f"{n:,}", min(read["hit"] for read in each), medians(each)["memory"]]
            for n, each in reads.items()
        ),
    )


def stall(options: argparse.Namespace) -> None:
    rows = []
    with RedisServer() as redis, empty_folder() as folder:
        for name in ("memory:", "cache.sqlite", "shards", redis.url):
            found = []
            for _ in range(options.rounds):
                found.append(measured("stall.py", name if ":" in name else folder / "run" / name))
                shutil.rmtree(folder / "run", ignore_errors=True)
                redis.admin("FLUSHALL")
            median, worst = medians(found), max(each["longest"] for each in found)
            rows.append([name, median["p99"], median["longest"], worst])
    table(["stall, ms", "99th percentile", "longest", "longest of all rounds"], rows)


def imports(options: argparse.Namespace) -> None:
    names = ("lmcache", "floor")
    found = [{name: measured("imports.py", name) for name in names} for _ in range(22)][1:]
    ours, floor = medians(found).values()
    table(["import, ms", "asyncio and one pydantic model", "ratio"], [[ours, floor, ours / floor]])


def proxy(options: argparse.Namespace) -> None:
    print(json.dumps(median_run("proxy.py", options), indent=2), flush=True)


def replay(options: argparse.Namespace) -> None:
    print(json.dumps(measured("replay.py"), indent=2), flush=True)


def masks(options: argparse.Namespace) -> None:
    print(json.dumps(median_run("masks.py", options), indent=2), flush=True)


def runs(options: argparse.Namespace) -> None:
    print(json.dumps(measured("runs.py"), indent=2), flush=True)


def hooks(options: argparse.Namespace) -> None:
    print(json.dumps(median_run("hooks.py", options), indent=2), flush=True)


def management(options: argparse.Namespace) -> None:
    print(json.dumps(measured("management.py"), indent=2), flush=True)


def view(options: argparse.Namespace) -> None:
    print(json.dumps(measured("view.py"), indent=2), flush=True)


def medians(rounds: list[Any]) -> Any:
    """A round, with each figure the median of all."""
    if isinstance(rounds[0], dict):
        return {name: medians([each[name] for each in rounds]) for name in rounds[0]}
    return statistics.median(rounds)


def median_run(script: str, options: argparse.Namespace) -> Any:
    return medians([measured(script) for _ in range(options.rounds)])


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part
    for part in (
        calls,
        flight,
        peers,
        proxy,
        replay,
        hooks,
        masks,
        runs,
        stall,
        imports,
        management,
        view,
        scale,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to draw the hits, as SVG")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}; the parts are {', '.join(PARTS)}")
    with empty_folder() as compiled:  # An installed package has its modules compiled.
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(compiled)}
        for part in given.parts or PARTS:
            PARTS[part](given)
