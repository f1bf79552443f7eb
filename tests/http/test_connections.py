"""The way upstream: failures on it, web proxies, event loops, and an inner transport."""

import asyncio
import os
import threading

import httpx2
import pytest

from lmcache.http import CachingTransport
from tests.helpers import run_python
from tests.http.helpers import CHAT, any_api, chat, chat_reply, client_of, status, text_of
from tests.loopback import Loopback, Reply, wire_events
from tests.redis_server import wait_until
from tests.warm import COLD_PYTHON


def test_an_upstream_that_is_slow_cut_off_or_down_raises_as_it_would_uncached(server):
    client = client_of(server, repeats="distinct")
    server.script(chat_reply("slow", hold=threading.Event()), chat_reply("cut", cut_off=True))
    with pytest.raises(httpx2.ReadTimeout):
        client.post(CHAT, json=chat(), timeout=httpx2.Timeout(60, read=0.05))
    assert server.wait_for_requests(1)
    with pytest.raises(httpx2.RemoteProtocolError):
        client.post(CHAT, json=chat())
    server.close()
    with pytest.raises(httpx2.ConnectError):
        client.post(CHAT, json=chat())
    wait_until(lambda: client.cache.report().total.failed == 3)  # The slow one ends by itself.
    offline = {"x-lmcache-policy": "cache-only"}
    assert client.post(CHAT, json=chat(), headers=offline).status_code == 412


def test_live_calls_share_a_connection(server):
    client = client_of(server)
    for prompt in "abcd":
        client.post(CHAT, json=chat(prompt, stream=prompt in "bc"))
    assert (len(server.requests), server.connections) == (4, 1)


def test_the_environments_web_proxy_is_used_as_it_would_be_uncached(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    with Loopback(default=any_api) as web_proxy:
        monkeypatch.setenv("http_proxy", web_proxy.url)
        client_of(server).post(CHAT, json=chat())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        client_of(server).post(CHAT, json=chat())
    assert [each.path for each in web_proxy.requests] == [server.url + CHAT]
    assert len(server.requests) == 1


def test_one_transport_serves_successive_loops_and_clients(server):
    transport = CachingTransport("memory:")

    async def ask(prompt):
        client = httpx2.AsyncClient(transport=transport, base_url=server.url)
        return status(await client.post(CHAT, json=chat(prompt)))

    assert [asyncio.run(ask(prompt)) for prompt in "aba"] == ["miss", "miss", "hit"]
    for prompt in "cd":
        with httpx2.Client(transport=transport, base_url=server.url) as client:
            assert status(client.post(CHAT, json=chat(prompt))) == "miss"


def test_a_stream_that_is_dropped_unread_gives_its_sample_back(server):
    client = client_of(server, repeats="distinct")
    server.script(Reply.sse(wire_events("chat_stream")[0], threading.Event()))
    request = client.build_request("POST", CHAT, json=chat(stream=True))
    key = client.cache.handle_request(request).headers["x-lmcache-key"]
    assert client.send(request).headers["x-lmcache-key"] == key


async def test_an_inner_transport_carries_the_live_calls(server):
    def answer(request):
        return httpx2.Response(200, content=chat_reply(str(len(request.content))).body)

    transport = CachingTransport("memory:", transport=httpx2.MockTransport(answer))
    url, body = server.url + CHAT, b'{"messages": []}'
    live = await httpx2.AsyncClient(transport=transport).post(url, content=body)
    hit = httpx2.Client(transport=transport).post(url, content=iter([body]))
    assert (status(hit), text_of(hit), text_of(live)) == ("hit", "16", "16")
    assert not server.requests


def test_a_wrong_argument_is_named(server):
    with pytest.raises(TypeError, match="give a list"):
        CachingTransport(ignore_headers="x-run")
    with pytest.raises(TypeError, match="httpx2 transport"):
        CachingTransport(transport=httpx2.Client())
    with pytest.raises(TypeError, match="sync inner transport"):
        client_of(server, transport=httpx2.AsyncHTTPTransport()).post(CHAT, json=chat())


def test_a_missing_extra_is_named():
    printed = run_python(
        """
        sys.modules["httpx2"] = None
        try:
            from lmcache.http import CachingTransport
        except ImportError as error:
            print(error)
        """,
        python=COLD_PYTHON,
    )
    assert "'proxy' extra" in printed


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.parametrize("inner", ["None", "httpx2.HTTPTransport()"])
def test_forked_children_share_no_connection(server, inner):
    code = f"""
        import httpx2
        from lmcache.http import CachingTransport
        from tests.http.helpers import CHAT, chat

        cache = CachingTransport("memory:", transport={inner})
        client = httpx2.Client(transport=cache, base_url=sys.argv[1])
        client.post(CHAT, json=chat("parent"))
        for _ in range(2):
            if not (pid := os.fork()):
                client.post(CHAT, json=chat("child"))
                os._exit(0)
            os.waitpid(pid, 0)
        client.post(CHAT, json=chat("parent again"))
    """
    run_python(code, server.url)
    assert (len(server.requests), server.connections) == (4, 3)


async def test_a_client_that_closes_spares_the_calls_of_others_on_its_transport(server):
    cache, release = CachingTransport("memory:"), threading.Event()
    server.script(chat_reply("slow", hold=release), chat_reply("quick"))

    async def ask(prompt):
        async with httpx2.AsyncClient(transport=cache, base_url=server.url, timeout=None) as client:
            return text_of(await client.post(CHAT, json=chat(prompt)))

    slow = asyncio.create_task(ask("slow"))
    assert await asyncio.to_thread(server.wait_for_requests, 1)
    assert await ask("quick") == "quick"
    release.set()
    assert await slow == "slow"
    assert await asyncio.to_thread(server.wait_for_hang_up)


async def test_a_call_waits_for_an_identical_one_no_longer_than_its_own_timeout(server):
    release = threading.Event()
    server.default = chat_reply("slow", hold=release)
    cache = CachingTransport("memory:")
    async with httpx2.AsyncClient(transport=cache, base_url=server.url, timeout=None) as client:
        leader = asyncio.create_task(client.post(CHAT, json=chat()))
        assert await asyncio.to_thread(server.wait_for_requests, 1)
        with pytest.raises(httpx2.ReadTimeout):
            await client.post(CHAT, json=chat(), timeout=httpx2.Timeout(None, read=0.05))
        release.set()
        assert text_of(await leader) == "slow"


def test_a_host_header_that_chooses_the_server_is_keyed(server):
    client, own = client_of(server), server.url.removeprefix("http://")
    hosts = ["base.models.test", "tuned.models.test", "base.models.test", own]
    replies = [client.post(CHAT, json=chat(), headers={"host": host}) for host in hosts]
    replies.append(client.post(CHAT, json=chat()))
    assert list(map(status, replies)) == ["miss", "miss", "hit", "miss", "hit"]


async def test_a_client_of_the_older_httpx_is_told_what_to_use(server):
    httpx = pytest.importorskip("httpx")
    transport = CachingTransport("memory:")
    with pytest.raises(TypeError, match="use an httpx2 client"):
        httpx.Client(transport=transport).post(server.url + CHAT, json=chat())
    with pytest.raises(TypeError, match="use an httpx2 client"):
        await httpx.AsyncClient(transport=transport).post(server.url + CHAT, json=chat())
    assert server.requests == []
