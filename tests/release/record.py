"""Records the fixtures of a new format: `python -m tests.release.record NAME`."""

import asyncio
import base64
import itertools
import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import httpx2

from lmcache import (
    LmProviderError,
    LmResponse,
    Message,
    Opaque,
    Reasoning,
    ToolCall,
    manage,
    open_store,
)
from lmcache.testing import ScriptedLm
from tests.helpers import REPO, keys_of
from tests.redis_server import RedisServer
from tests.release import agent_program, program
from tests.wire.exchanges import EXCHANGES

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
    write_json(folder, answers=seen, redis=values)
    with tempfile.TemporaryDirectory() as outside, chdir(outside):  # No commit, and no settings.
        await record_agent(Path(outside, "agent"))
        shutil.copytree("agent", folder / "agent")


def agent(adapter):
    numbers = itertools.count()

    def say(request):
        last = request.messages[-1].text
        down = LmProviderError("the model is down")
        return down if last == "Fail." else f"Answer {next(numbers)} to: {last[:50]}"

    return ScriptedLm(say, usd="0.0125", id=adapter.id(), fingerprint=adapter.fingerprint())


def any_api(request):
    body = json.loads(request.content)
    if request.url == agent_program.EMBEDDINGS:
        data = [{"index": n, "embedding": [len(text), 0.5]} for n, text in enumerate(body["input"])]
        return httpx2.Response(200, json={"data": data, "usage": {"prompt_tokens": 9}})
    found = next(e for e in EXCHANGES.values() if request.url == e.url and e.request == body)
    return httpx2.Response(200, headers=found.headers, content=b"".join(found.chunks))


async def record_agent(folder):
    said = await agent_program.converse(agent, run_dir=folder / "run", name="baseline")
    await manage.export_run(folder / "run", folder / "baseline.jsonl")
    (folder / "run/report.json").unlink()  # Nothing reads it, and it names this machine's folder.
    requests = [(each.url, each.request) for each in EXCHANGES.values()]
    async with open_store(folder / "run/lm-cache.sqlite") as store:
        replies, vectors = agent_program.post(store, "read-write", requests, ["a", "bb"], any_api)
        await manage.export_entries(store, folder / "export.jsonl")
        await manage.copy(store, open_store(folder / "shards"))
        with RedisServer() as server:
            await manage.copy(store, open_store(server.url))
            values = {
                name.decode(): base64.b64encode(server.admin("DUMP", name)).decode()
                for name in sorted(server.admin("KEYS", "*"))
            }
        entries = len(await keys_of(store))
    answers = {"said": said, "requests": requests, "replies": replies, "vectors": vectors}
    write_json(folder, answers=answers | {"entries": entries}, redis=values)


def write_json(folder, **files):
    for name, data in files.items():
        (folder / f"{name}.json").write_text(json.dumps(data, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(record(FIXTURES / sys.argv[1]))
