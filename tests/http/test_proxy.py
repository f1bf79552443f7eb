"""What the proxy adds to the transport. The laws that they share are tested on both elsewhere."""

import gzip
import http.client
import socket
import threading
from types import SimpleNamespace

import pytest

from lmcache.http.proxy.upstreams import parse_upstreams
from tests.helpers import PATIENCE
from tests.http.helpers import (
    CHAT,
    GEMINI_STREAM,
    chat,
    chat_reply,
    client_of,
    proxied_client_of,
    status,
    time_out_once_forwarded,
)
from tests.loopback import Loopback, Reply, wire_reply


@pytest.fixture
def client(server):
    with proxied_client_of(server) as connected:
        yield connected


def raw_get(client, target):
    """With the target as written, which an httpx2 client would tidy."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=PATIENCE)
    connection.request("GET", target)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_the_transport_and_proxies_on_any_port_share_their_entries(server, location):
    gemini = {"contents": []}
    with client_of(server, location) as direct, proxied_client_of(server, location) as first:
        recorded = [direct.post(CHAT, json=chat()), first.post(GEMINI_STREAM, json=gemini)]
        with proxied_client_of(server, location) as second:
            for each in (direct, first, second):
                hits = [each.post(CHAT, json=chat()), each.post(GEMINI_STREAM, json=gemini)]
                assert [(status(hit), hit.content) for hit in hits] == [
                    ("hit", live.content) for live in recorded
                ]
    assert len(server.requests) == 2


def test_a_web_page_cannot_use_it(server, client):
    port = client.base_url.port
    assert client.post(CHAT, json=chat(), headers={"host": f"localhost:{port}"}).is_success
    for headers in [
        {"host": f"elsewhere.example:{port}"},
        {"host": "127.0.0.1.elsewhere.example"},
        {"origin": "https://elsewhere.example"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{port + 1}"},
        {"sec-fetch-site": "cross-site"},
    ]:
        response = client.post(CHAT, json=chat(), headers=headers)
        assert response.status_code == 403 and "Paris" not in response.text
    assert len(server.requests) == 1


def test_it_forwards_only_below_a_configured_upstream(server):
    with (
        Loopback() as other,
        proxied_client_of(SimpleNamespace(url=f"{server.url}/team/")) as client,
    ):
        code, text = raw_get(client, "/down/v1/models")
        assert code == 404 and "/up" in text and "--upstream" in text
        for target in ("/up/../admin", "/up/%2e%2e/admin", "/up/a/..%2f..%2fadmin"):
            assert raw_get(client, target)[0] == 400
        host = other.url.removeprefix("http://")
        for target in (f"{other.url}/v1", f"//{host}/v1", f"/up@{host}/v1"):
            assert raw_get(client, target)[0] in (403, 404)
        assert not server.requests
        server.default = Reply(b"ours")
        assert raw_get(client, f"/up//{host}/v1") == (200, "ours")
    assert [each.path for each in server.requests] == [f"/team//{host}/v1"]
    assert other.connections == 0


def test_an_upstreams_own_login_and_query_go_with_each_request(server):
    url = server.url.replace("://", "://me:pw@") + "/a%20b?api-version=1"
    with proxied_client_of(SimpleNamespace(url=url)) as client:
        assert client.post(f"{CHAT}?beta=true", json=chat()).is_success
    (sent,) = server.requests
    assert sent.path == f"/a%20b{CHAT}?api-version=1&beta=true"
    assert sent.headers["authorization"] == "Basic bWU6cHc="
    assert sent.headers["host"] == server.url.removeprefix("http://")


def test_it_follows_no_redirect(server, client):
    with Loopback() as other:
        server.script(Reply(status=307, headers={"location": other.url}))
        response = client.post(CHAT, json=chat())
    assert (response.status_code, response.headers["location"]) == (307, other.url)
    assert other.connections == 0


def test_one_clients_cookie_is_not_sent_for_another(server, client):
    server.script(chat_reply("a", headers={"set-cookie": "session=alice; Path=/"}))
    client.post(CHAT, json=chat("a"))
    client.cookies.clear()
    client.post(CHAT, json=chat("b"))
    assert "cookie" not in server.requests[1].headers


def test_what_passes_through_keeps_its_compression(server, client):
    server.script(Reply(gzip.compress(b"models"), headers={"content-encoding": "gzip"}))
    response = client.get("/v1/files")
    assert (response.headers["content-encoding"], response.text) == ("gzip", "models")


def test_a_request_over_the_limit_is_refused_declared_or_not(server):
    with proxied_client_of(server, proxy_options={"max_request_bytes": 100}) as client:
        server.default = Reply(b"ok")
        for size, code in [(101, 413), (100, 200)]:
            for content in (b"x" * size, iter([b"x" * 60, b"x" * (size - 60)])):
                assert client.post("/v1/files", content=content).status_code == code
    assert len(server.requests) == 2


def test_an_upstream_that_is_cut_off_or_down_is_a_502_with_no_secret(server, client, caplog):
    server.script(chat_reply("cut", cut_off=True))
    cut_off = client.post(f"{CHAT}?key=MARKER", json=chat())
    server.close()
    down = client.post(f"{CHAT}?key=MARKER", json=chat())
    for response, cause in [(cut_off, "closed the connection"), (down, "ConnectError")]:
        assert response.status_code == 502 and "x-should-retry" not in response.headers
        assert server.url in response.text and cause in response.text
        assert "MARKER" not in response.text + caplog.text


def test_a_client_that_gives_up_on_a_stream_ends_the_upstream_call_and_frees_its_sample(server):
    server.script(Reply.sse(hold=threading.Event()), wire_reply("chat_stream"))
    body = chat(stream=True)
    with proxied_client_of(server, repeats="distinct") as client:
        time_out_once_forwarded(client, server, body)
        assert server.wait_for_hang_up()
        retried = client.post(CHAT, json=body)
        first_sample = client.post(CHAT, json=body, headers={"x-lmcache-sample": "0"})
    assert (status(first_sample), first_sample.text) == ("hit", retried.text)


def test_half_a_request_is_never_forwarded(server, client):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(
            b"POST /up/v1/files HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\nhalf"
        )
    assert client.post(CHAT, json=chat()).is_success
    assert [each.path for each in server.requests] == [CHAT]


def test_the_three_providers_are_built_in_and_can_be_replaced():
    assert parse_upstreams(["openai=http://localhost:1/x", "local=http://localhost:2"]) == {
        "openai": "http://localhost:1/x",
        "anthropic": "https://api.anthropic.com",
        "gemini": "https://generativelanguage.googleapis.com",
        "local": "http://localhost:2",
    }
    assert parse_upstreams([])["openai"] == "https://api.openai.com"


@pytest.mark.parametrize(
    "pairs",
    [
        ["http://me:MARKER@localhost?a=b"],
        ["a/b=http://localhost"],
        ["a=me:MARKER@localhost:8000"],
        ["a=http://me:MARKER@localhost:port"],
        ["a=http://localhost:99999"],
        ["a=file:///MARKER"],
        ["a="],
        ["a=http://localhost:1", "a=http://localhost:2"],
    ],
)
def test_a_malformed_upstream_is_refused_without_being_quoted(pairs):
    with pytest.raises(ValueError, match="upstream") as raised:
        parse_upstreams(pairs)
    assert "MARKER" not in str(raised.value)
