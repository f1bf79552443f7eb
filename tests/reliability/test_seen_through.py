"""A request that has gone to a provider is seen through, whatever happens to its caller."""

import asyncio
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import openai
import pytest

from lmcache import Budget, CachedLm, InMemoryLmCache, Price, Role, Runtime
from lmcache.cache.engine import relay
from lmcache.http import CachingTransport, capture
from lmcache.providers import OpenAiLm
from lmcache.support.waiting import wait
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, DictStore, ask, keys_of
from tests.http.embedding import batch, embeds
from tests.http.helpers import (
    CHAT,
    EMBEDDINGS,
    chat,
    chat_reply,
    client_of,
    proxied_client_of,
    status,
    text_of,
)
from tests.loopback import Loopback, Reply
from tests.redis_server import wait_until

USAGE = {"prompt_tokens": 50, "completion_tokens": 50}
A_CENT_A_CALL = {"m": Price(input=100, output=100)}


@pytest.fixture
def server():
    with Loopback(default=chat_reply("later")) as running:
        yield running


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def adapter(server):
    return OpenAiLm(base_url=f"{server.url}/v1", api_key="made-up")


def chunk(text=None, finish=None, **fields):
    return {
        "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}],
        **fields,
    }


async def cancelled_once_sent(call, server, requests=1):
    task = asyncio.ensure_future(call)
    assert await asyncio.to_thread(server.wait_for_requests, requests)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_cancelled_leaders_answer_reaches_its_follower(server, release):
    server.script(chat_reply("paid", hold=release))
    lm = CachedLm(adapter(server), InMemoryLmCache())
    leader = asyncio.create_task(lm.complete(ask()))
    await asyncio.sleep(0)
    follower = asyncio.create_task(lm.complete(ask()))
    await cancelled_once_sent(leader, server)
    release.set()
    assert (await follower).value.text == "paid" and len(server.requests) == 1
    await asyncio.to_thread(wait_until, lambda: lm.report().total.spent.llm_calls == 1)


async def test_a_users_own_lm_is_still_cancelled():
    entered, was_cancelled = asyncio.Event(), []

    async def answer(request):
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.append(True)

    call = asyncio.create_task(CachedLm(ScriptedLm(answer), InMemoryLmCache()).complete(ask()))
    await entered.wait()
    call.cancel()
    await asyncio.wait([call])
    assert was_cancelled


def test_a_call_outlives_the_event_loop_of_its_caller(server, release):
    server.script(chat_reply("paid", hold=release))
    lm = CachedLm(adapter(server), InMemoryLmCache())
    asyncio.run(cancelled_once_sent(lm.complete(ask()), server))
    release.set()
    assert lm.complete_sync(ask()).value.text == "paid" and len(server.requests) == 1


@pytest.mark.parametrize("connect", [client_of, proxied_client_of])
@pytest.mark.parametrize("repeats", ["same", "distinct"])
def test_the_retry_after_a_timeout_gets_the_answer_that_was_paid_for(
    server, release, connect, repeats
):
    server.script(chat_reply("paid", hold=release))
    store = InMemoryLmCache()
    with connect(server, store, repeats=repeats) as client:
        with pytest.raises(httpx2.ReadTimeout):
            client.post(CHAT, json=chat(), timeout=0.2)
        assert server.wait_for_requests(1)
        release.set()
        wait_until(lambda: client.cache.report().total.spent.llm_calls == 1)
        retry = client.post(CHAT, json=chat())
    assert (text_of(retry), status(retry), len(server.requests)) == ("paid", "hit", 1)
    replay = client_of(server, store, "cache-only", repeats=repeats).post(CHAT, json=chat())
    assert text_of(replay) == "paid"


def test_an_sdks_own_retry_through_the_proxy_pays_once(server, release):
    server.script(chat_reply("warm"), chat_reply("paid", hold=release))

    def release_on_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            release.set()

    with proxied_client_of(server) as client:
        client.post(CHAT, json=chat("loads the prices, which can take the whole timeout"))
        hooked = httpx2.Client(event_hooks={"request": [release_on_retry]}, trust_env=False)
        url = f"{client.base_url}v1"
        with openai.OpenAI(base_url=url, api_key="made-up", timeout=1, http_client=hooked) as sdk:
            assert sdk.chat.completions.create(**chat()).choices[0].message.content == "paid"
    assert len(server.requests) == 2


def test_a_hung_call_does_not_hold_up_its_retry(server, release):
    server.script(chat_reply("hung", hold=release))
    client = client_of(server)
    with pytest.raises(httpx2.ReadTimeout):
        client.post(CHAT, json=chat(), timeout=0.2)
    assert server.wait_for_requests(1)
    assert text_of(client.post(CHAT, json=chat())) == "later"
    release.set()
    wait_until(lambda: client.cache.report().total.spent.llm_calls == 2)
    assert text_of(client.post(CHAT, json=chat())) == "later"  # What the run saw.


async def test_a_client_that_gives_up_during_the_write_gets_that_answer_on_its_retry(server):
    class SlowStore(DictStore):
        async def put(self, key, entry):
            writing.set()
            await may_write.wait()
            await super().put(key, entry)

    writing, may_write, store = asyncio.Event(), asyncio.Event(), SlowStore()
    server.script(chat_reply("paid"))
    transport = CachingTransport(store, repeats="distinct")
    async with httpx2.AsyncClient(transport=transport, base_url=server.url) as client:
        first = asyncio.create_task(client.post(CHAT, json=chat()))
        await writing.wait()
        first.cancel()
        await asyncio.sleep(0)
        retry = asyncio.create_task(client.post(CHAT, json=chat()))
        await asyncio.sleep(0)
        may_write.set()
        assert text_of(await retry) == "paid"
    assert len(server.requests) == len(store.entries) == 1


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
    lm = CachedLm(adapter(server), InMemoryLmCache())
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
    roles = {"a": Role(adapter(server), "m")}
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


@pytest.mark.parametrize("is_remote", [True, False])
def test_leaving_a_run_waits_for_the_calls_that_were_sent_and_sends_no_more(
    server, release, is_remote, caplog
):
    def answer(request):
        return asyncio.to_thread(lambda: httpx2.post(server.url, trust_env=False).text)

    server.default = chat_reply("paid", hold=release)
    lm = adapter(server) if is_remote else ScriptedLm(answer)
    run = Runtime({"a": Role(lm, "m", max_concurrency=4)}, store="c.sqlite")

    async def main():
        async with run:
            calls = asyncio.gather(*(run["a"].complete(str(n)) for n in range(20)))
            calls.add_done_callback(lambda done: done.exception())
            await asyncio.to_thread(server.wait_for_requests, 4)
            threading.Thread(
                target=lambda: (wait_until(lambda: caplog.text), release.set())
            ).start()
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert len(asyncio.run(keys_of(run.store))) == len(server.requests) == 4
    assert "waiting for 4 calls already sent" in caplog.text


@pytest.mark.parametrize("error", [None, ZeroDivisionError])
async def test_a_run_can_be_used_after_it_was_left(error, monkeypatch):
    monkeypatch.setattr("lmcache.runtime.ending._UNWINDING_SECONDS", 0.05)
    with suppress(ZeroDivisionError), Runtime({"a": Role(ScriptedLm(["Hi"]), "m")}) as run:
        if error:
            raise error
    assert (await asyncio.wait_for(run["a"].complete("hi"), PATIENCE)).value.text == "Hi"


async def test_a_cache_over_a_proxy_is_not_collapsed_or_served_by_it(server):
    server.default = lambda request: chat_reply(f"answer {len(server.requests)} {id(request)}")
    with proxied_client_of(server) as proxy:
        lm = CachedLm(OpenAiLm(base_url=f"{proxy.base_url}v1", api_key="x"), InMemoryLmCache())
        answers = {each.value.text for each in await lm.samples(ask(), 5)}
        answers.add((await lm.complete(ask(), "refresh")).value.text)
        assert len(answers) == 6 and await keys_of(proxy.cache.store) == []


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


@pytest.mark.parametrize("path, body", [(CHAT, chat()), (EMBEDDINGS, batch(["a", "b"]))])
def test_a_slow_write_does_not_count_against_the_callers_timeout(server, monkeypatch, path, body):
    class SlowStore(DictStore):
        async def put(self, key, entry):
            clock.monotonic = lambda: time.monotonic() + 2 * PATIENCE
            await asyncio.sleep(0.1)
            await super().put(key, entry)

    # The relay looks often at a clock that jumps past the timeout during the write.
    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(relay, "time", clock)
    monkeypatch.setattr(relay, "wait", lambda future, seconds=None: wait(future, seconds and 0.01))
    server.script(chat_reply("paid") if path == CHAT else embeds())
    assert client_of(server, SlowStore()).post(path, json=body).status_code == 200


@pytest.mark.parametrize("is_retried", [False, True])
async def test_a_refresh_that_was_left_replaces_the_old_answer_and_not_its_retrys(
    server, release, is_retried
):
    server.script(chat_reply("old"), chat_reply("left", hold=release))
    lm = CachedLm(adapter(server), InMemoryLmCache())
    await lm.complete(ask())
    await cancelled_once_sent(lm.complete(ask(), "refresh"), server, 2)
    if is_retried:
        await lm.complete(ask(), "refresh")
    release.set()
    await asyncio.to_thread(wait_until, lambda: lm.report().total.spent.llm_calls == 2 + is_retried)
    assert (await lm.complete(ask())).value.text == ("later" if is_retried else "left")


def test_a_late_answer_does_not_displace_one_that_the_store_has_yet_to_take(server, release):
    class FullStore(DictStore):
        async def put(self, key, entry):
            raise OSError("full")

    server.script(chat_reply("hung", hold=release))
    client = client_of(server, FullStore())
    with pytest.raises(httpx2.ReadTimeout):
        client.post(CHAT, json=chat(), timeout=0.2)
    assert server.wait_for_requests(1)
    hurried = {"x-stainless-read-timeout": "0.01"}
    assert text_of(client.post(CHAT, json=chat(), headers=hurried)) == "later"
    release.set()
    wait_until(lambda: client.cache.report().total.spent.llm_calls == 2)
    assert text_of(client.post(CHAT, json=chat())) == "later"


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
