"""A request that has gone to a provider is seen through, whatever happens to its caller."""

import asyncio
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import openai
import pytest

from lmcache import CachedLm, InMemoryLmCache, Role, Runtime
from lmcache.cache.engine import relay
from lmcache.http import CachingTransport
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
    hasty_once_forwarded,
    proxied_client_of,
    status,
    text_of,
    time_out_once_forwarded,
    wait_until_noticed,
)
from tests.providers.helpers import adapter
from tests.redis_server import wait_until


async def cancelled_once_sent(call, server, requests=1):
    task = asyncio.ensure_future(call)
    assert await asyncio.to_thread(server.wait_for_requests, requests)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_cancelled_leaders_answer_reaches_its_follower(server, release):
    server.script(chat_reply("paid", hold=release))
    lm = CachedLm(adapter("chat", server.url), InMemoryLmCache())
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
    lm = CachedLm(adapter("chat", server.url), InMemoryLmCache())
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
        if connect is proxied_client_of:
            time_out_once_forwarded(client, server, chat())
        else:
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
    server.script(chat_reply("paid", hold=release))

    def hurry_the_first_attempt(request):
        if request.headers["x-stainless-retry-count"] == "0":
            request.extensions.update(hasty_once_forwarded(server))
        else:
            wait_until_noticed(client)
            release.set()

    with proxied_client_of(server) as client:
        hooked = httpx2.Client(event_hooks={"request": [hurry_the_first_attempt]}, trust_env=False)
        options = {"api_key": "made-up", "timeout": PATIENCE, "http_client": hooked}
        with openai.OpenAI(base_url=f"{client.base_url}v1", **options) as sdk:
            assert sdk.chat.completions.create(**chat()).choices[0].message.content == "paid"
    assert release.is_set() and len(server.requests) == 1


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


@pytest.mark.parametrize("is_remote", [True, False])
def test_leaving_a_run_waits_for_the_calls_that_were_sent_and_sends_no_more(
    server, release, is_remote, caplog
):
    def answer(request):
        return asyncio.to_thread(lambda: httpx2.post(server.url, trust_env=False).text)

    server.default = chat_reply("paid", hold=release)
    lm = adapter("chat", server.url) if is_remote else ScriptedLm(answer)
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
    lm = CachedLm(adapter("chat", server.url), InMemoryLmCache())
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
