"""Embeddings by item: what is sent, what the caller gets, and what the report says."""

import gzip
import json
from decimal import Decimal

import pytest

from lmcache import Budget, Cost, InMemoryLmCache, LmCacheEntry
from lmcache.cache.entry import HttpResponse
from tests.helpers import keys_of
from tests.http.embedding import batch, embed, embedded, embeds, is_right, sent, vector_of
from tests.http.helpers import EMBEDDINGS, client_of, status, stored_text
from tests.loopback import Loopback, Reply

OFFLINE = {"x-lmcache-policy": "cache-only"}
REFRESH = {"x-lmcache-policy": "refresh"}
PER_TOKEN = Decimal("0.00000002")


@pytest.fixture
def server():
    with Loopback(default=embeds()) as running:
        yield running


@pytest.fixture
def client(server):
    with client_of(server) as connected:
        yield connected


def figures(cost):
    return cost.llm_calls, cost.input_tokens, cost.usd


def test_ten_new_texts_in_front_of_a_thousand_known_ones_pay_for_ten(server):
    known, new = [f"known {n:04}" for n in range(1000)], [f"new {n}" for n in range(10)]
    with client_of(server) as client:
        assert is_right(embed(client, known), known)
        assert is_right(more := embed(client, new + known), new + known)
        assert is_right(again := embed(client, new + known), new + known)
    assert sent(server) == [known, new]
    assert (status(more), more.headers["x-lmcache-inputs"]) == ("miss", "10 of 1010 sent")
    assert (status(again), again.headers["x-lmcache-inputs"]) == ("hit", "0 of 1010 sent")
    total = client.cache.report().total
    assert (total.hits, total.misses) == (2010, 1010)
    assert figures(total.spent) == (2, 10_050, 10_050 * PER_TOKEN)
    assert figures(total.saved) == (1, 20_050, 20_050 * PER_TOKEN)


def test_every_store_gives_each_input_its_own_vector(server, store):
    with client_of(server, store) as client:
        for inputs in (["a", "é\ud800", ""], ["", "b", "a", "é\ud800"], "b", ["a"], ["b", ""]):
            response = client.post(EMBEDDINGS, content=json.dumps(batch(inputs)))
            expected = [each["embedding"] for each in embedded(batch(inputs))["data"]]
            assert [each["embedding"] for each in response.json()["data"]] == expected
    assert sent(server) == [["a", "é\ud800", ""], ["b"]]


def test_an_input_is_sent_once_however_often_it_is_asked_for(server, connect):
    inputs = ["aa", "bbb", "aa", "aa", "bbb"]
    with connect(server) as client:
        assert is_right(embed(client, inputs), inputs)
    assert sent(server) == [["aa", "bbb"]]
    total = client.cache.report().total
    assert figures(total.spent) == (1, 5, 5 * PER_TOKEN)
    assert figures(total.saved) == (0, 7, 7 * PER_TOKEN)


def test_tokens_are_never_taken_for_text_or_for_other_tokens(server, client):
    for inputs in ([1, 2], [[1], [2]], ["[1]", [1], "1", [1, 2]], [[2], [1, 2], [2, 1]], [1]):
        assert is_right(embed(client, inputs), inputs)
    assert sent(server) == [[[1, 2]], [[1], [2]], ["[1]", "1"], [[2, 1]]]


def test_each_model_encoding_and_length_has_its_own_vectors(server, client):
    options = [{}, {"dimensions": 2}, {"encoding_format": "base64"}, {"model": "other"}]
    for inputs in (["a", "b"], ["c", "b", "a"]):
        assert all(is_right(embed(client, inputs, **each), inputs, **each) for each in options)
    assert sent(server) == [["a", "b"]] * 4 + [["c"]] * 4


def test_the_sdk_reads_a_batch_that_is_partly_cached(server):
    import openai

    with client_of(server) as client:
        sdk = openai.OpenAI(base_url=f"{server.url}/v1", api_key="dummy", http_client=client)
        sdk.embeddings.create(model="m", input=["b", "c"])
        reply = sdk.embeddings.create(model="m", input=["a", "b", "c", "a"])
    expected = list(enumerate(map(vector_of, "abca")))
    assert [(each.index, each.embedding) for each in reply.data] == expected
    assert sent(server) == [["b", "c"], ["a"]] and reply.usage.total_tokens == 4


def test_vectors_that_come_out_of_order_go_by_their_index(server, client):
    server.default = embeds(lambda reply: reply["data"].reverse())
    for inputs in (["a", "b", "c"], ["d", "c", "e"]):
        assert is_right(embed(client, inputs), inputs)


@pytest.mark.parametrize("spelled", [str, float])
def test_indexes_that_are_no_whole_numbers_are_not_taken_for_the_order(server, client, spelled):
    def spoil(reply):
        reply["data"] = [each | {"index": spelled(each["index"])} for each in reply["data"][::-1]]

    server.script(embeds(spoil))
    assert [int(each["index"]) for each in embed(client, ["a", "b"]).json()["data"]] == [1, 0]
    assert is_right(embed(client, ["a"]), ["a"])


def test_an_input_that_failed_is_sent_again_and_the_others_are_not(server, client):
    embed(client, ["a"])
    server.script(embeds(lambda reply: reply["data"][1].update(embedding=None)))
    inputs = ["a", "b", "c", "d"]
    partly = embed(client, inputs)
    expected = [vector_of("a"), vector_of("b"), None, vector_of("d")]
    assert [each["embedding"] for each in partly.json()["data"]] == expected
    assert is_right(embed(client, inputs), inputs)
    assert sent(server) == [["a"], ["b", "c", "d"], ["c"]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: reply["data"].pop(0),
        lambda reply: reply["data"].pop(),
        lambda reply: reply["data"].append(reply["data"][0]),
        lambda reply: reply["data"][0].update(index=1),
        lambda reply: reply.update(data=[], error={"message": "out of memory"}),
    ],
    ids=["first missing", "last missing", "one more", "an index twice", "an error"],
)
def test_a_reply_that_does_not_fit_gives_no_wrong_vector_and_is_not_stored(server, spoil):
    with client_of(server) as client:
        embed(client, ["a"])
        server.script(embeds(spoil), embeds(spoil))
        spoilt = embedded(batch(["b", "c", "d"]))
        spoil(spoilt)
        assert embed(client, ["b", "c", "d"]).json() == spoilt  # As it would have come uncached.
        refused = embed(client, inputs := ["a", "b", "c", "d"])
        assert refused.status_code == 502 and "no usable vectors" in refused.text
        assert is_right(embed(client, inputs), inputs)
    assert sent(server) == [["a"], *[["b", "c", "d"]] * 3]
    assert client.cache.report().total.spent.input_tokens == 10


def test_a_providers_error_is_handed_on_with_the_inputs_that_it_is_about(server, client):
    embed(client, ["a", "b"])
    busy = Reply.json({"error": {"message": "Try again in 2s."}}, status=429)
    server.script(busy, Reply.json({"error": {"message": "input[1] is too long"}}, status=400))
    inputs = ["a", "c", "b", "d"]
    assert embed(client, inputs).content == busy.body
    assert embed(client, inputs).json()["error"]["message"] == (
        "input[1] is too long (lmcache sent only the inputs that it lacks, your indexes 1, 3)"
    )
    assert client.cache.report().total.saved == Cost.zero()
    assert is_right(embed(client, inputs), inputs)


def test_vectors_of_another_length_are_never_mixed_in(server, client):
    embed(client, ["a", "b"])
    server.default = lambda request: Reply.json(embedded(request.json | {"dimensions": 5}))
    refused = embed(client, inputs := ["a", "c"])
    assert refused.status_code == 409 and "refresh" in refused.text
    embed(client, inputs, REFRESH)
    assert is_right(embed(client, inputs), inputs, dimensions=5)


@pytest.mark.parametrize(
    ("inputs", "fields"),
    [(["a", "b"], {"late_chunking": True}), (["a", "b"], {"new": 0}), (["a", {"image": "b"}], {})],
)
def test_inputs_that_may_depend_on_one_another_are_cached_whole(server, client, inputs, fields):
    replies = [embed(client, each, **fields) for each in (inputs, inputs, [*inputs, "c"])]
    assert list(map(status, replies)) == ["miss", "hit", "miss"]
    assert sent(server) == [inputs, [*inputs, "c"]]


def test_a_reply_that_cannot_be_taken_apart_is_cached_whole(server, client):
    server.default = embeds(lambda reply: reply.update(sparse=[{}] * len(reply["data"])))
    for inputs in (["a", "b"], ["a", "b", "a"]):
        live, hit = (embed(client, inputs) for _ in range(2))
        assert (status(hit), hit.content) == ("hit", live.content)
        assert [each["embedding"] for each in hit.json()["data"]] == list(map(vector_of, inputs))


async def test_a_batch_that_the_first_release_stored_still_hits_and_can_be_refreshed(server):
    inputs, store = ["a", "b"], InMemoryLmCache()
    with client_of(server, store) as client:
        key = embed(client, inputs, OFFLINE).headers["x-lmcache-key"]
        old = HttpResponse(status=200, body=json.dumps(embedded(batch(inputs, dimensions=1))))
        names = {"provider": "openai", "fingerprint": "url", "model": "m"}
        await store.put(key, LmCacheEntry(key=key, **names, cost=Cost(), response=old))
        assert is_right(embed(client, inputs, OFFLINE), inputs, dimensions=1)
        embed(client, inputs, REFRESH)
        assert is_right(embed(client, inputs, OFFLINE), inputs)
    assert sent(server) == [inputs]


def test_offline_a_batch_is_made_of_what_is_stored_or_names_what_is_not(server, client):
    embed(client, ["the cat", "a dog"])
    embed(client, "a fox")
    assert is_right(embed(client, inputs := ["a fox", "the cat"], OFFLINE), inputs)
    miss = embed(client, ["a dog", "the cat.", "an owl"], OFFLINE)
    message = miss.json()["error"]["message"]
    assert miss.status_code == 412 and len(server.requests) == 2
    assert "2 of 3 inputs are not cached, the first at index 1" in message
    assert '-> "the cat."' in message


async def test_each_policy_holds_for_each_input(server, client):
    embed(client, ["a", "b"])
    for policy in ("read-only", "never", "refresh"):
        assert len(await keys_of(client.cache.store)) == 2
        inputs = ["a", "c", "c"]
        assert is_right(embed(client, inputs, {"x-lmcache-policy": policy}), inputs)
    assert sent(server)[1:] == [["c"], ["a", "c", "c"], ["a", "c"]]
    assert len(await keys_of(client.cache.store)) == 3


def test_a_budget_counts_what_was_sent_and_lets_hits_go_on(server):
    with client_of(server, budget=Budget(llm_calls=2, tokens=100)) as client:
        batches = (["a", "b", "c"], ["c", "d", "e"], ["e", "f"], ["e", "a"])
        assert [embed(client, each).status_code for each in batches] == [200, 200, 402, 200]
    assert figures(client.cache.report().total.spent) == (2, 5, 5 * PER_TOKEN)


def test_a_signed_batch_is_sent_as_it_was_signed_or_not_at_all(server):
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=AKID/x, Signature=0123"}
    with client_of(server) as client:
        for inputs in (["a", "b"], ["b", "cc", "cc"], ["cc", "a"]):
            assert is_right(embed(client, inputs, signed), inputs)
    assert sent(server) == [["a", "b"], ["b", "cc", "cc"]]
    total = client.cache.report().total
    assert (total.spent.input_tokens, total.saved.input_tokens) == (7, 3)


def test_a_smaller_body_keeps_no_header_that_was_about_the_larger(server, client):
    embed(client, ["a"])
    body = gzip.compress(json.dumps(batch(inputs := ["a", "b", "c"])).encode())
    headers = {"content-encoding": "gzip", "idempotency-key": "1", "authorization": "Bearer k"}
    assert is_right(client.post(EMBEDDINGS, content=body, headers=headers), inputs)
    assert headers.keys() & server.requests[1].headers.keys() == {"authorization"}


async def test_a_secret_in_an_input_is_not_stored(server, client):
    key = "sk-MARKER-0123456789abcdef"
    inputs = ["a", f"KEY={key}"]
    replies = [embed(client, inputs, {"authorization": f"Bearer {key}"}) for _ in "ab"]
    assert list(map(status, replies)) == ["miss", "hit"]
    assert "MARKER" not in await stored_text(client.cache.store)
