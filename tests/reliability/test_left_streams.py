"""A stream whose reader leaves is closed, unless it is finished or others wait for it."""

import asyncio
import threading
from contextlib import suppress

import httpx2
import openai
import pytest

from lmcache import Budget, CachedLm, InMemoryLmCache, Price, Role, Runtime
from lmcache.cache.engine import relay
from lmcache.http import CachingTransport, capture
from tests.helpers import ask, keys_of
from tests.http.helpers import (
    CHAT,
    chat,
    client_of,
    status,
    text_of,
)
from tests.loopback import Reply
from tests.providers.helpers import adapter
from tests.redis_server import wait_until

USAGE = {"prompt_tokens": 50, "completion_tokens": 50}
A_CENT_A_CALL = {"m": Price(input=100, output=100)}


def chunk(text=None, finish=None, **fields):
    return {
        "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}],
        **fields,
    }


def test_a_stream_that_is_left_at_its_finish_reason_is_stored(server, release):
    events = chunk("Hi"), chunk(finish="stop"), release, {"choices": [], "usage": USAGE}, "[DONE]"
    server.script(Reply.sse(*events))
    client = client_of(server, repeats="distinct")
    sdk = openai.OpenAI(base_url=f"{server.url}/v1", api_key="made-up", http_client=client)
    with sdk.chat.completions.create(**chat(), stream=True) as stream:
        next(each for each in stream if each.choices[0].finish_reason)
        release.set()
    wait_until(lambda: client.cache.report().total.spent.output_tokens == 50)
    assert len(asyncio.run(keys_of(client.cache.store))) == 1
    assert status(client.post(CHAT, json=chat(stream=True))) == "miss"  # The sample was used.


async def test_a_stream_that_is_left_goes_on_for_those_who_wait_for_it(server, release):
    server.script(Reply.sse(chunk("one"), release, chunk(" two", "stop", usage=USAGE), "[DONE]"))
    lm = CachedLm(adapter("chat", server.url), InMemoryLmCache())
    events = lm.stream(ask())
    await anext(events)
    follower = asyncio.create_task(lm.complete(ask()))
    for _ in range(10):
        await asyncio.sleep(0)
    await events.aclose()
    release.set()
    assert (await follower).value.text == "one two" and len(server.requests) == 1


async def test_a_roles_abandoned_streams_are_counted_as_far_as_they_reported(server, release):
    server.default = Reply.sse(chunk("one", usage=USAGE), release)
    roles = {"a": Role(adapter("chat", server.url), "m")}
    async with Runtime(roles, store="memory:", prices=A_CENT_A_CALL) as run:
        for prompt in "abc":
            events = run["a"].stream(prompt)
            await anext(events)
            await events.aclose()
    await asyncio.to_thread(wait_until, lambda: run.report().total.failed == 3)
    assert str(run.report().total.spent.usd) == "0.03"


@pytest.mark.parametrize("end", ["cut", "left"])
def test_streams_that_break_off_do_not_shut_a_budget(server, release, end):
    broken = Reply.sse(chunk("one"), *([release] if end == "left" else []), cut_off=True)
    server.script(broken, broken, broken)
    client = client_of(server, budget=Budget(usd=100), prices=A_CENT_A_CALL)
    for prompt in "abc":
        body = chat(prompt, stream=True, stream_options={"include_usage": True})
        with suppress(httpx2.TransportError), client.stream("POST", CHAT, json=body) as response:
            next(response.iter_bytes()) if end == "left" else response.read()
    wait_until(lambda: client.cache.report().total.failed == 3)
    assert text_of(client.post(CHAT, json=chat())) == "later"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_is_dropped_unclosed_at_its_finish_reason_is_stored(
    server, release, is_async
):
    events = chunk("Hi"), chunk(finish="stop"), release, {"choices": [], "usage": USAGE}, "[DONE]"
    server.script(Reply.sse(*events))
    options, unclosed = {"base_url": f"{server.url}/v1", "api_key": "made-up"}, []

    async def read_to_the_finish_reason():
        sdk = openai.AsyncOpenAI(**options)
        unclosed.append(stream := await sdk.chat.completions.create(**chat(), stream=True))
        while not (await anext(stream)).choices[0].finish_reason:
            pass
        release.set()

    with capture("memory:") as run:
        if is_async:
            asyncio.run(read_to_the_finish_reason())
        else:
            stream = openai.OpenAI(**options).chat.completions.create(**chat(), stream=True)
            while not next(stream).choices[0].finish_reason:
                pass
            release.set()
    assert len(asyncio.run(keys_of(run.store))) == 1
    wait_until(lambda: run.report().total.spent.output_tokens == 50)


def test_a_reader_that_comes_back_after_the_finish_reason_gets_the_rest(server, release):
    more = [threading.Event(), threading.Event()]
    usage = {"choices": [], "usage": USAGE}
    reply = Reply.sse(chunk("Hi", "stop"), more[0], b": ping\n\n", usage, more[1], "[DONE]")
    server.script(reply)
    client = client_of(server)
    with client.stream("POST", CHAT, json=chat(stream=True)) as response:
        body = response.iter_bytes()
        first = next(body)
        for event in more:
            event.set()
        wait_until(lambda: client.cache.report().total.misses == 1)
        assert first + b"".join(body) == b"".join(c for c in reply.body if isinstance(c, bytes))


async def test_a_stream_that_is_cancelled_as_its_last_chunk_comes_keeps_its_sample_free(
    server, release, monkeypatch
):
    def cancel_and_give(self, chunk, give=relay.Relay._give):
        if isinstance(chunk, bytes) and b"stop" in chunk:
            reader.cancel()
        give(self, chunk)

    async def read():
        return await client.post(CHAT, json=chat(stream=True))

    monkeypatch.setattr(relay.Relay, "_give", cancel_and_give)
    server.script(Reply.sse(chunk("paid", "stop"), release, "[DONE]"))
    transport = CachingTransport(InMemoryLmCache(), repeats="distinct")
    async with httpx2.AsyncClient(transport=transport, base_url=server.url) as client:
        await asyncio.wait([reader := asyncio.create_task(read())])
        release.set()
        await asyncio.to_thread(wait_until, lambda: transport.report().total.spent.llm_calls)
        assert status(await read()) == "hit" and reader.cancelled()
