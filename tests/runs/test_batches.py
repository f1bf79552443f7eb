"""Embeddings by item in a run's record, its replay and its export."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from lmcache.cli.main import main
from lmcache.http import capture
from tests.http.embedding import embed, embedded, embeds, is_right
from tests.loopback import Loopback, Reply

STORE = "cache.sqlite"


@pytest.fixture
def server():
    with Loopback(default=embeds()) as running:
        yield running


@pytest.fixture
def client(server):
    with httpx2.Client(base_url=server.url, trust_env=False) as made:
        yield made


def test_a_replay_gives_each_batch_its_very_vectors_and_failures(server, client):
    def program():
        batches = (["a", "b"], ["b", "c"], ["b", "c"], ["c", "d", "e"], ["c", "d", "e"], ["a"])
        return [(each.status_code, each.json()) for each in (embed(client, b) for b in batches)]

    busy, short = Reply.json({"error": "busy"}, status=429), embeds(lambda r: r["data"].pop())
    server.script(embeds(), busy, embeds(), short)
    with capture(STORE, name="first"):
        first = program()
    assert [status for status, _ in first] == [200, 429, 200, 502, 200, 200]
    server.default = lambda request: Reply.json(embedded(request.json | {"dimensions": 1}))
    with capture(STORE, "refresh"):
        assert program()[0] != first[0]
    sent = len(server.requests)
    assert not main(["export", "first.jsonl", "--run", "first", "--store", STORE])
    for replay in ("first", "first.jsonl"):
        with capture(STORE, replay=replay):
            assert program() == first
            assert "did not make this call" in embed(client, ["a", "z"]).text
    assert len(server.requests) == sent


def test_a_replay_has_a_batch_that_was_cached_whole(server, client):
    server.default = embeds(lambda reply: reply.update(sparse=[{}] * len(reply["data"])))
    with capture(STORE, name="first"):
        live = embed(client, ["a", "b"])
    with capture(STORE, replay="first"):
        assert embed(client, ["a", "b"]).content == live.content


def test_concurrent_batches_are_replayed_without_losing_the_order(server, client):
    batches = [[f"text {(start + at) % 12}" for at in range(4)] for start in range(12)]

    def program():
        with ThreadPoolExecutor(4) as threads:
            return all(map(is_right, threads.map(lambda b: embed(client, b), batches), batches))

    with capture(STORE, name="first"):
        assert program()
    with capture(STORE, replay="first") as run:
        assert program()
    assert (run.report().total.hits, run.report().notes) == (48, ())
