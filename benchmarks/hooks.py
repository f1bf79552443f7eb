"""What the hooks of `lmcache run` cost: `hooks.py` prints its figures as JSON.

`start_milliseconds` is the processor time that they add to a process that makes no model call, as
the median of pairs of runs with and without them. `hit_microseconds` is the median hit of a hooked
httpx2 client, from a store in memory. The upstream's calls are counted.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from lmcache.cli.run_servers import RunServers
from lmcache.http import CachingTransport

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.loopback import Loopback, wire_reply

PAIRS = 41
IDLE = {
    "python": [sys.executable, "-c", "pass"],
    "python, importing httpx2": [sys.executable, "-c", "import httpx2"],
    "node": ["node", "-e", "0"],
}
HITS = """
import statistics, sys, time, httpx2
client, took = httpx2.Client(), []
for _ in range(1000):
    started = time.perf_counter()
    client.post(sys.argv[1], json={"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
    took.append(time.perf_counter() - started)
print(round(statistics.median(took) * 1e6))
"""


def milliseconds(command: list[str], environment: Mapping[str, str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=environment, check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1e3


def added(command: list[str], hooked: Mapping[str, str]) -> float:
    pairs = [
        milliseconds(command, hooked) - milliseconds(command, os.environ) for _ in range(PAIRS)
    ]
    return round(statistics.median(pairs), 1)


if __name__ == "__main__":
    upstream = Loopback(default=wire_reply("chat"))
    with upstream, RunServers(CachingTransport("memory:"), os.environ) as run:
        start = {name: added(command, run.environment) for name, command in IDLE.items()}
        asking = [sys.executable, "-c", HITS, f"{upstream.url}/v1/chat/completions"]
        hit = int(subprocess.check_output(asking, env=run.environment))
    assert len(upstream.requests) == 1
    print(json.dumps({"start_milliseconds": start, "hit_microseconds": hit}))
