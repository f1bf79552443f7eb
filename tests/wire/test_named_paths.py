"""`cache_paths`, and the lists of models."""

import threading
from pathlib import Path

import httpx2
import pytest

from lmcache import Budget, InMemoryLmCache, LmCacheEntry
from lmcache.http import capture
from lmcache.manage import readable
from lmcache.wire.conversation import Part
from tests.http.helpers import CHAT, chat, client_of, status
from tests.loopback import Loopback, Reply, wire_reply
from tests.wire.exchanges import EXCHANGES, plain, sse
from tests.wire.helpers import client_for, entries_of

URL = "https://tools.test/v1/search"
SOUND = bytes(range(256))
REPLIES = {
    "an object": plain({"text": "é"}),
    "a list": plain([1]),
    "text": ([b"{not JSON"], {"content-type": "text/plain"}),
    "sound": ([SOUND[:9], SOUND[9:]], {"content-type": "audio/mpeg"}),
    "events": sse({"type": "a"}, {"type": "b"}),
}
BODIES = {
    "json": lambda text: {"json": {"q": text}},
    "a list": lambda text: {"json": [text]},
    "a field": lambda text: {"data": {"q": text}, "files": {"file": ("a.wav", SOUND)}},
    "a file": lambda text: {"files": {"file": ("a.wav", SOUND + text.encode())}},
    "bytes": lambda text: {"content": SOUND + text.encode()},
    "its type": lambda text: {"content": SOUND, "headers": {"content-type": f"audio/{text}"}},
    "the type asked for": lambda text: {"json": {}, "headers": {"accept": f"audio/{text}"}},
}


def named(reply=REPLIES["an object"], names=("/search",), **options):
    return client_for(*reply, cache_paths=names, **options)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_named_post_is_cached_by_the_whole_of_its_body(body):
    client = named()
    assert [status(client.post(URL, **body(text))) for text in "aab"] == ["miss", "hit", "miss"]


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_any_reply_to_a_named_post_replays_byte_for_byte(reply):
    client = named(reply)
    live, hit = (client.post(URL, json={"q": "a"}) for _ in range(2))
    assert (status(hit), hit.content, live.content) == ("hit", *[b"".join(reply[0])] * 2)
    assert "x-lmcache-charset" not in hit.headers
    (entry,) = entries_of(client)
    assert LmCacheEntry.from_bytes(entry.to_bytes()).response == entry.response
    assert readable.conversation(entry) == [("user", [Part("text", '{"q": "a"}')])]
    assert readable.answer(entry) in (live.text, "[audio/mpeg, 256 bytes]")


@pytest.mark.parametrize(
    "reply",
    [
        plain({"error": "busy"}),
        ([b'{"text": "a'], {"content-type": "application/json"}),
        ([b"[1,"], {"content-type": "application/json"}),
        ([], {"content-type": "audio/mpeg"}),
        sse({"type": "a"}, {"type": "error"}),
        ([b'data: {"a": 1}\n\ndata: {"a'], {"content-type": "text/event-stream"}),
    ],
)
def test_a_named_posts_error_or_cut_off_reply_is_not_stored(reply):
    client = named(reply)
    assert client.post(URL, json={}).content == b"".join(reply[0])
    assert entries_of(client) == []


def test_sound_is_handed_on_as_it_comes_and_half_of_it_is_not_stored():
    heard = threading.Event()
    half = Reply([SOUND, heard, SOUND], headers={"content-type": "audio/mpeg"}, cut_off=True)
    with Loopback(half) as server, client_of(server, cache_paths=["/speech"]) as client:
        with client.stream("POST", "/speech", json={}) as response:
            chunks = response.iter_bytes()
            assert next(chunks) == SOUND
            heard.set()
            with pytest.raises(httpx2.TransportError):
                list(chunks)
        assert entries_of(client) == []


@pytest.mark.parametrize(
    ("name", "is_cached"),
    [
        ("/v1/search", True),
        ("/*/search", True),
        ("HTTPS://Tools.test:443/v1/search", True),
        ("https://other.test/v1/search", False),
        ("/v1", False),
        ("/v1/s.arch", False),
    ],
)
def test_a_name_is_the_end_of_a_path_or_a_whole_url(name, is_cached):
    client = named(names=[name])
    assert (status(client.post(f"{URL}?page=2", json={})) == "miss") is is_cached
    assert status(client.get(URL)) == "bypassed"


@pytest.mark.parametrize("names", ["/search", ["search"], ["/a?b=1"], ["https://tools.test"], [7]])
def test_a_name_that_could_match_nothing_is_an_error(names):
    with pytest.raises((ValueError, TypeError), match=r"cache_paths .*; give a"):
        named(names=names)


def test_a_secret_in_a_form_is_not_stored():
    client, key = named(), "sk-9f8e7d6c5b4a39281706"
    client.post(URL, data={"api_key": key, "model": "w"}, files={"file": ("a", key.encode())})
    (entry,) = entries_of(client)
    assert entry.model == "w" and key not in entry.to_bytes().decode()


@pytest.mark.parametrize("source", ["file", "variable"])
def test_capture_takes_the_names_from_the_settings(source, monkeypatch):
    if source == "file":
        Path("lmcache.toml").write_text('cache_paths = ["/a", "/search"]')
    else:
        monkeypatch.setenv("LMCACHE_CACHE_PATHS", "/a, /search")
    with Loopback(default=Reply.json([1])) as server, httpx2.Client(base_url=server.url) as client:
        with capture(InMemoryLmCache(), repeats="same"):
            for path in ("/search", "/search", "/other", "/other"):
                client.post(path, files={"file": SOUND})
        assert [each.path for each in server.requests] == ["/search", "/other", "/other"]


def test_a_list_of_models_is_recorded_and_served_only_offline():
    old, new, newer = (Reply.json({"data": [{"id": name}]}) for name in "abc")
    with Loopback(old, new, newer) as server, client_of(server) as client:

        def listed(policy):
            response = client.get("/v1/models", headers={"x-lmcache-policy": policy})
            return response.json()["data"][0]["id"] if response.is_success else response.text

        assert f"no cached answer for {server.url}/v1/models" in listed("cache-only")
        policies = ("read-write", "read-write", "cache-only", "read-only", "cache-only")
        assert [*map(listed, policies)] == [*"abbcb"]
        assert readable.answer(entries_of(client)[0]) == "[1 model]"


def test_a_web_applications_tags_are_not_ollamas_models():
    client, url = client_for(*plain({"models": []})), "https://app.test/api/tags"
    assert status(client.get(url)) == "bypassed"
    assert status(client.get(url, headers={"user-agent": "ollama-python/0.6"})) == "refreshed"


def test_a_spent_budget_refuses_a_named_post_but_not_a_free_call():
    count = EXCHANGES["count messages"]
    replies = Reply.json([1]), wire_reply("chat"), Reply.json({"input_tokens": 7})
    options = {"budget": Budget(tokens=1), "cache_paths": ["/search"]}
    with Loopback(*replies) as server, client_of(server, **options) as client:
        calls = [("/search", {}), (CHAT, chat()), ("/search", {"q": 2})]
        calls.append(("/v1/messages/count_tokens", count.request))
        codes = [client.post(path, json=body).status_code for path, body in calls]
    assert codes == [200, 200, 402, 200]
