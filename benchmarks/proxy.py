"""Hits under the openai SDK and through the proxy: `proxy.py` prints its figures as JSON.

`sdk_microseconds` is the median call through `CachingTransport` on SQLite, and through a transport
that does nothing. The two take turns, on requests that another store object wrote.
`under_capture` is the same with an ordinary client inside `capture`, which records its run.
`proxy_hits_per_second` is a real `lmcache serve` on SQLite, with the load made on the same machine.
Every answer is checked, and the upstream's calls are counted, so a miss cannot pass for a hit.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from time import perf_counter, perf_counter_ns

import httpx2
from openai import OpenAI
from workload import ANSWER, MODEL, SIZES, Conversation, conversation

from lmcache.http import CachingTransport, capture

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.loopback import Loopback, Reply

REQUESTS = 500
CONNECTIONS = 16
SECONDS = 3

REPLY = Reply.json(
    {
        "id": "chatcmpl-0123456789",
        "object": "chat.completion",
        "created": 1,
        "model": MODEL,
        "choices": [
            {
                "index": 0,
                "message": {"role": "assistant", "content": ANSWER},
                "finish_reason": "stop",
            }
        ],
        "usage": {"prompt_tokens": 500, "completion_tokens": 250, "total_tokens": 750},
    }
)


class NoOpTransport(httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, headers=REPLY.headers, content=REPLY.body)


def sdk_over(transport: httpx2.BaseTransport | None, url: str) -> OpenAI:
    http = httpx2.Client(transport=transport)
    return OpenAI(base_url=f"{url}/v1", api_key="unused", http_client=http)


def timed_call(sdk: OpenAI, messages: Conversation) -> int:
    started = perf_counter_ns()
    reply = sdk.chat.completions.create(model=MODEL, messages=messages)
    elapsed = perf_counter_ns() - started
    assert reply.choices[0].message.content == ANSWER
    return elapsed


def sdk_microseconds(cached: OpenAI, url: str, requests: list[Conversation]) -> dict[str, float]:
    bare = sdk_over(NoOpTransport(), url)
    hits, no_ops = [], []
    for number, messages in enumerate(requests):
        turns = [(cached, hits), (bare, no_ops)]
        # Whichever goes second finds the messages in the processor's cache.
        for sdk, times in turns[:: 1 if number % 2 else -1]:
            times.append(timed_call(sdk, messages))
    hit, no_op = statistics.median(hits) / 1000, statistics.median(no_ops) / 1000
    return {"hit": round(hit), "no_op": round(no_op), "ratio": round(hit / no_op, 2)}


def on_the_wire(messages: Conversation) -> bytes:
    body = json.dumps({"model": MODEL, "messages": messages}).encode()
    head = b"POST /up/v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


async def hits_per_second(port: int, requests: list[bytes]) -> int:
    """On bare sockets, since an HTTP client would be slower than the proxy."""
    hits, started = 0, perf_counter()

    async def keep_asking() -> None:
        nonlocal hits
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while perf_counter() - started < SECONDS:
            writer.write(random.choice(requests))
            assert b"x-lmcache-status: hit\r\n" in await reader.readuntil(b"\r\n\r\n")
            assert await reader.readexactly(len(REPLY.body)) == REPLY.body
            hits += 1
        writer.close()

    await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))
    return round(hits / (perf_counter() - started))


def proxy_hits_per_second(store: Path, url: str, requests: list[Conversation]) -> int:
    options = ["--port", "0", "--store", str(store), "--upstream", f"up={url}"]
    command = [sys.executable, "-m", "lmcache", "serve", "--policy", "read-write", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as proxy:
        try:
            port = int(proxy.stdout.readline().rpartition(b":")[2])
            return asyncio.run(hits_per_second(port, list(map(on_the_wire, requests))))
        finally:
            proxy.terminate()


def measure() -> dict[str, dict[str, object]]:
    sdk, caught, proxy = {}, {}, {}
    for size in SIZES:
        requests = [conversation(size, number) for number in range(REQUESTS)]
        with tempfile.TemporaryDirectory() as folder, Loopback(default=REPLY) as upstream:
            store = Path(folder) / "cache.sqlite"
            recorder = sdk_over(CachingTransport(store, "read-write"), upstream.url)
            for messages in requests:
                timed_call(recorder, messages)
            random.Random(0).shuffle(requests)
            cached = sdk_over(CachingTransport(store, "read-write"), upstream.url)
            sdk[size] = sdk_microseconds(cached, upstream.url, requests)
            with chdir(folder), capture(store, "read-write"):
                caught[size] = sdk_microseconds(
                    sdk_over(None, upstream.url), upstream.url, requests
                )
            proxy[size] = proxy_hits_per_second(store, upstream.url, requests)
            assert len(upstream.requests) == REQUESTS, f"{len(upstream.requests)} upstream calls"
    return {"sdk_microseconds": sdk, "under_capture": caught, "proxy_hits_per_second": proxy}


if __name__ == "__main__":
    print(json.dumps(measure()))
