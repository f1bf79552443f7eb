"""Each Python library, under `capture`."""

import gzip
import threading

import pytest

from lmcache import InMemoryLmCache
from lmcache.http import capture
from tests.http.capturing.clients import LIBRARIES, body_for, post
from tests.http.helpers import CHAT, chat_reply
from tests.loopback import Loopback, Reply, wire_events

pytestmark = pytest.mark.parametrize("library", LIBRARIES)

ASKED, STREAMED = body_for("Hi"), body_for("Hi", stream=True)


def outcome(*arguments, **options):
    try:
        return post(*arguments, **options)
    except Exception as error:
        return type(error)


def test_a_call_is_caught_over_http_and_over_https_with_the_clients_own_certificates(
    library, server, mutual_tls_server, authority
):
    store, own = InMemoryLmCache(), {"ca": authority.ca, "cert": authority.cert}

    def program():
        urls = [server.url, server.url, mutual_tls_server.url]
        return [post(library, url + CHAT, ASKED, **own) for url in urls]

    with capture(store):
        live = program()
    with capture(store, "cache-only") as run:
        assert program() == live
        assert post(library, server.url + CHAT, body_for("New"))[0] == 412
    assert len(set(live)) == run.report().total.hits == 3
    assert (len(server.requests), len(mutual_tls_server.requests)) == (2, 1)


def test_it_sends_what_it_would_have_sent(library, server):
    post(library, f"{server.url}{CHAT}?a=%2F", ASKED)
    with capture("memory:"):
        post(library, f"{server.url}{CHAT}?a=%2F", ASKED)
    for request in server.requests:  # The cache asks only for codings that it can read.
        request.headers.pop("accept-encoding", None)
    assert server.requests[0] == server.requests[1]


def test_a_server_that_the_client_does_not_trust_is_sent_nothing(library, tls_server):
    alone = outcome(library, tls_server.url + CHAT, ASKED)
    with capture("memory:"):
        assert outcome(library, tls_server.url + CHAT, ASKED) is alone
    assert not tls_server.requests


def test_the_clients_own_web_proxy_carries_the_call(library, server):
    with Loopback(default=server.default) as web_proxy, capture("memory:", repeats="same"):
        first, again = (post(library, server.url + CHAT, ASKED, proxy=web_proxy.url) for _ in "12")
    assert first == again and not server.requests
    assert [each.path for each in web_proxy.requests] == [server.url + CHAT]


def test_a_stream_is_handed_on_as_it_comes_and_replays_byte_for_byte(library, server):
    (first, *rest), has_begun = wire_events("chat_stream"), threading.Event()
    server.script(Reply.sse(first, has_begun, *rest))
    with capture("memory:", repeats="same"):
        live, again = (post(library, server.url + CHAT, STREAMED, has_begun.set) for _ in "12")
    assert live == again == (200, b"".join([first, *rest])) and len(server.requests) == 1


def test_a_compressed_reply_is_read_and_stored(library, server):
    plain = chat_reply("packed")
    server.script(
        Reply(gzip.compress(plain.body), headers={**plain.headers, "content-encoding": "gzip"})
    )
    with capture("memory:", repeats="same"):
        assert [post(library, server.url + CHAT, ASKED) for _ in "12"] == [(200, plain.body)] * 2
    assert len(server.requests) == 1


def test_a_stream_that_is_cut_off_fails_as_it_would_alone_and_is_not_stored(library, server):
    server.default = Reply.sse(*wire_events("chat_stream")[:2], cut_off=True)
    alone = outcome(library, server.url + CHAT, STREAMED)
    with capture("memory:", repeats="same"):
        assert [outcome(library, server.url + CHAT, STREAMED) for _ in "12"] == [alone] * 2
    assert isinstance(alone, type) and len(server.requests) == 3


def test_a_timeout_is_the_librarys_own(library, server):
    answering = threading.Event()
    server.default = chat_reply("late", hold=answering)
    alone = outcome(library, server.url + CHAT, ASKED, timeout=0.05)
    with capture("memory:", "never"):
        assert outcome(library, server.url + CHAT, ASKED, timeout=0.05) is alone
        assert server.wait_for_requests(2)
        answering.set()


def test_other_requests_are_not_touched_even_offline(library, server):
    with capture("memory:", "cache-only") as run:
        assert post(library, f"{server.url}/upload", ASKED)[0] == 200
        assert post(library, f"{server.url}/chat/messages", b'{"text": "Hi"}')[0] == 200
    assert [each.body for each in server.requests] == [ASKED, b'{"text": "Hi"}']
    assert not run.report().roles


def test_an_unknown_api_of_a_model_host_is_counted_and_offline_is_refused(
    library, server, monkeypatch, caplog
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    with capture("memory:") as run:
        assert post(library, f"{server.url}/v1/images/generations", ASKED)[0] == 200
    with capture("memory:", "cache-only"):
        assert post(library, f"{server.url}/v1/images/generations", ASKED)[0] == 412
    assert [each.body for each in server.requests] == [ASKED]
    assert run.report().total.bypasses == {"POST /v1/images/generations": 1}
    assert "/v1/images/generations" in caplog.text
