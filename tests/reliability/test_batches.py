"""Embeddings by item, among other callers, timeouts and store faults."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from lmcache import Budget, InMemoryLmCache
from lmcache.cache.engine import unwritten
from lmcache.http import CachingTransport
from tests.helpers import PATIENCE, DictStore, keys_of, run_python
from tests.http.embedding import batch, embed, embeds, is_right, overlapping, sent
from tests.http.helpers import EMBEDDINGS, client_of
from tests.loopback import Loopback, Reply


@pytest.fixture
def server():
    with Loopback(default=embeds()) as running:
        yield running


def times_sent(server):
    return Counter(text for inputs in sent(server) for text in inputs)


def async_client(server, store=None, **options):
    cache = CachingTransport(InMemoryLmCache() if store is None else store, **options)
    client = httpx2.AsyncClient(transport=cache, base_url=server.url, timeout=PATIENCE)
    client.cache = cache
    return client


async def test_overlapping_batches_in_flight_pay_for_each_input_once(server, store):
    batches = overlapping(1, 30)
    async with async_client(server, store) as client:
        replies = await asyncio.gather(*(embed(client, each) for each in batches))
    assert all(map(is_right, replies, batches))
    assert set(times_sent(server).values()) == {1}
    total = client.cache.report().total
    assert total.spent.input_tokens == sum(map(len, times_sent(server)))
    asked = sum(reply.json()["usage"]["total_tokens"] for reply in replies)
    assert total.spent.input_tokens + total.saved.input_tokens == asked


def test_so_do_those_of_threads_when_some_requests_fail(server):
    failing = [Reply.json({"error": "busy"}, status=503)] * 3
    server.script(*failing)

    def until_answered(inputs):
        while (reply := embed(client, inputs)).status_code != 200:
            pass
        return reply

    batches = overlapping(2, 30)
    with client_of(server) as client, ThreadPoolExecutor(8) as threads:
        assert all(map(is_right, threads.map(until_answered, batches), batches))
    del server.requests[: len(failing)]
    assert set(times_sent(server).values()) == {1}


def test_so_do_those_of_two_processes(server, tmp_path):
    code = """
        from tests.http.embedding import *
        from tests.http.helpers import client_of
        server = type("Server", (), {"url": sys.argv[1]})
        with client_of(server, sys.argv[2]) as client:
            embed(client, [sys.argv[3], "ready"])
            assert all(is_right(embed(client, each), each) for each in overlapping(sys.argv[3], 20))
    """
    with ThreadPoolExecutor(2) as threads:
        path = tmp_path / "cache.sqlite"
        list(threads.map(lambda seed: run_python(code, server.url, path, seed), "ab"))
    assert set(times_sent(server).values()) == {1}


async def test_a_batch_that_was_sent_is_seen_through_and_its_retry_gets_it(server):
    server.script(embeds(), embeds(hold=(answering := threading.Event())))
    async with async_client(server) as client:
        await embed(client, ["a"])
        asking = asyncio.create_task(embed(client, inputs := ["a", "b", "c"]))
        await asyncio.to_thread(server.wait_for_requests, 2)
        asking.cancel()
        await asyncio.wait([asking])
        answering.set()
        assert is_right(await embed(client, inputs), inputs)
    assert sent(server) == [["a"], ["b", "c"]]
    assert client.cache.report().total.spent.input_tokens == 3


def test_a_batch_that_hangs_does_not_hold_up_its_retry(server):
    server.script(embeds(hold=(answering := threading.Event())))
    inputs = [f"text {number}" for number in range(200)]
    with client_of(server) as client:
        with pytest.raises(httpx2.ReadTimeout):
            client.post(EMBEDDINGS, json=batch(inputs), timeout=0.2)
        assert server.wait_for_requests(1)
        hasty = {"x-stainless-read-timeout": "0.5"}
        assert is_right(embed(client, inputs, hasty), inputs)
        answering.set()


async def test_batches_that_start_at_once_pass_a_budget_by_one_at_most(server):
    batches = [[[100 + number, at] * 2500 for at in range(4)] for number in range(12)]
    async with async_client(server, budget=Budget(tokens=50_000)) as client:
        await asyncio.gather(*(embed(client, each) for each in batches))
    assert 50_000 <= client.cache.report().total.spent.input_tokens <= 70_000


async def test_vectors_that_the_store_could_not_take_are_kept_until_it_can(server):
    class Flaky(DictStore):
        is_down = True

        async def put(self, key, entry):
            if self.is_down:
                raise OSError("no space left")
            await super().put(key, entry)

    store, inputs = Flaky(), ["a", "b", "c"]
    async with async_client(server, store) as client:
        for asked in (inputs, inputs[::-1]):
            assert is_right(await embed(client, asked), asked)
        store.is_down = False
        await unwritten.flush(client.cache._engine.backend)
    assert sent(server) == [inputs] and len(store.entries) == 3


async def test_a_store_fault_that_is_raised_offers_no_single_vector_as_the_answer(server):
    class Full(InMemoryLmCache):
        is_down = True

        async def put(self, key, entry):
            if self.is_down:
                raise OSError("no space left")
            await super().put(key, entry)

    async with async_client(server, store := Full(), on_error="raise") as client:
        refused = await embed(client, ["a", "b"])
        assert refused.status_code == 412 and "answer" not in refused.json()["error"]
        store.is_down = False
        await unwritten.flush(client.cache._engine.backend)
    assert len(await keys_of(store)) == 2


async def test_two_spellings_of_one_input_do_not_wait_for_each_other(server):
    server.script(Reply.json({"embeddings": [{"values": [1.0]}] * 2}))
    content = {"parts": [{"text": "a"}]}
    inputs = [{"model": "m", "content": content}, {"content": content, "model": "m"}]
    async with async_client(server) as client, asyncio.timeout(PATIENCE):
        path = "/v1beta/models/m:batchEmbedContents"
        for _ in range(2):
            reply = await client.post(path, json={"requests": inputs}, timeout=None)
            assert len(reply.json()["embeddings"]) == 2
    assert len(server.requests) == 1
