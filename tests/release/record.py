"""Records the fixtures of a new format: `python -m tests.release.record NAME`."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import httpx2

from lmcache import LmResponse, Message, Opaque, Reasoning, ToolCall, manage, open_store
from lmcache.testing import ScriptedLm
from tests.helpers import REPO
from tests.redis_server import RedisServer
from tests.release import program

FIXTURES = Path(__file__).with_name("fixtures")


def answer(request):
    if request.tools:
        parts = [
            Reasoning(text="Rome next."),
            Opaque(provider="anthropic", data={"type": "thinking", "signature": "c2ln"}),
            ToolCall(id="b", name="weather", arguments='{"city": "Rome"}'),
        ]
        extra = {"logprobs": [-0.5, float("-inf")], "halves": "\ud83d\ude00"}
        return LmResponse(assistant=Message.assistant(*parts), extra=extra)
    is_valid = request.messages[-1].text == "valid"
    return '{"correct": true}' if is_valid else f"Hi, sample {request.sample}: naïve 😀"


def scripted(adapter):
    return ScriptedLm(answer, usd="0.0125", id=adapter.id(), fingerprint=adapter.fingerprint())


def upstream(request):
    is_chat = "chat" in request.url.path
    name = "chat.response.json" if is_chat else "messages_stream.response.sse"
    kind = "application/json" if is_chat else "text/event-stream"
    content = (REPO / "tests/wire/recorded" / name).read_bytes()
    return httpx2.Response(200, headers={"content-type": kind}, content=content)


async def record(folder):
    folder.mkdir(parents=True)  # A released fixture is never recorded again.
    async with open_store(folder / "cache.sqlite") as store:
        seen = await program.run(store, "read-write", scripted, upstream)
        await manage.export_entries(store, folder / "export.jsonl")
        await manage.copy(store, open_store(folder / "shards"))
        with RedisServer() as server:
            await manage.copy(store, open_store(server.url))
            values = {
                name.decode(): base64.b64encode(server.admin("GET", name)).decode()
                for name in sorted(server.admin("KEYS", "*"))
            }
    for name, data in {"answers.json": seen, "redis.json": values}.items():
        (folder / name).write_text(json.dumps(data, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(record(FIXTURES / sys.argv[1]))
