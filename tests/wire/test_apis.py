"""The laws that hold in every API, over one exchange of each."""

import json
import re
from decimal import Decimal

import pytest

from lmcache import LmCacheEntry
from lmcache.cache.keys.record import digest, is_digest
from lmcache.manage import readable
from lmcache.wire.api import ApiRequest
from lmcache.wire.apis import api_of
from lmcache.wire.bodies import reply_bytes
from lmcache.wire.fields import as_objects
from lmcache.wire.framing.base import Frame
from tests.http.helpers import status
from tests.wire.exchanges import ASKED, EXCHANGES, OPENAI_USAGE, SAID, STREAMS, plain, sse
from tests.wire.helpers import client_for, entries_of


def twice(exchange, chunks=None, headers=None):
    client = client_for(exchange.chunks if chunks is None else chunks, headers or exchange.headers)
    return client, *(client.post(exchange.url, json=exchange.request) for _ in range(2))


@pytest.mark.parametrize("name", EXCHANGES)
def test_a_call_is_cached_counted_priced_shown_and_diffed(name):
    exchange = EXCHANGES[name]
    client, live, hit = twice(exchange)
    assert (status(hit), len(client.sent)) == ("hit", 1)
    assert hit.content == live.content == b"".join(exchange.chunks)
    assert {name: hit.headers[name] for name in exchange.headers} == exchange.headers
    spent = client.cache.report().total.spent
    assert (spent.input_tokens, spent.output_tokens) == exchange.tokens
    assert spent.usd == (exchange.usd and Decimal(exchange.usd) / 10**6)

    (entry,) = entries_of(client)
    assert LmCacheEntry.from_bytes(entry.to_bytes()).response == entry.response
    assert (readable.prompt(entry), readable.answer(entry)) == (ASKED, exchange.said)

    offline = client_for([], {}, client.cache.store, "cache-only")
    changed = json.dumps(exchange.request).replace("Peru", "Chad")
    miss = offline.post(exchange.url, content=changed)
    assert (miss.status_code, offline.sent) == (412, [])
    assert f'"{ASKED}" -> "Capital of Chad?"' in miss.json()["error"]["message"]


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_replays_whole_when_it_arrives_byte_by_byte(name):
    whole = b"".join(EXCHANGES[name].chunks)
    _, _, hit = twice(EXCHANGES[name], [bytes([byte]) for byte in whole])
    assert (status(hit), hit.content) == ("hit", whole)


@pytest.mark.parametrize("name", EXCHANGES)
def test_a_reply_that_is_cut_off_or_is_an_error_is_handed_on_and_not_stored(name):
    exchange = EXCHANGES[name]
    *most, last = exchange.chunks
    cuts = [most, [*most, last[:-6]], [*most[:1], b"\xff" * 20, last[3:-6]]]
    errors = [plain(reply) for reply in ({}, {"error": {"message": "busy"}})]
    for chunks, headers in [*((chunks, None) for chunks in cuts), *errors]:
        client, live, _ = twice(exchange, chunks, headers)
        assert (live.content, len(client.sent), entries_of(client)) == (b"".join(chunks), 2, [])


@pytest.mark.parametrize("name", [name for name, each in EXCHANGES.items() if each.said == SAID])
def test_a_finish_reason_that_is_a_failure_is_not_stored(name):
    exchange = EXCHANGES[name]
    client, *_ = twice(exchange)
    stored = entries_of(client)[0].response
    api = api_of("POST", exchange.url, exchange.request)
    texts = enumerate(map(json.dumps, api.documents(stored.body)))
    failed = {
        at: json.loads(re.sub('"(stop|end_turn|COMPLETE|FINISH)"', '"ERROR"', text))
        for at, text in texts
        if text != "{}"
    }
    body = reply_bytes(api.with_documents(stored.body, failed), stored.headers)
    client, *_ = twice(exchange, [body])
    assert client.cache.report().total.not_stored == {"the reply is an error or is malformed": 2}


@pytest.mark.parametrize("name", [name for name, each in EXCHANGES.items() if each.said == SAID])
def test_the_text_of_a_stored_reply_can_be_rewritten_where_it_lies(name):
    exchange = EXCHANGES[name]
    client, *_ = twice(exchange)
    body = entries_of(client)[0].response.body
    api = api_of("POST", exchange.url, exchange.request)
    documents = {at: each for at, each in enumerate(api.documents(body)) if each}
    for piece in [piece for each in documents.values() for piece in api.pieces(each)]:
        piece.holder[piece.field] = piece.text.upper()
    (turn,) = api.answers(api.with_documents(body, documents))
    assert [part.text for part in turn.parts] == [SAID.upper()]


def mutations(node):
    """`node` with any one value in it, at any depth, replaced by one of another shape."""
    yield from (None, 7, "text", [], {}, [None, 7, {}], {"type": []})
    if isinstance(node, dict):
        for name, item in node.items():
            yield from (node | {name: odd} for odd in mutations(item))
    elif isinstance(node, list) and node:
        yield from ([odd, *node[1:]] for odd in mutations(node[0]))


@pytest.mark.parametrize("name", EXCHANGES)
def test_no_odd_field_of_a_request_or_a_reply_raises(name):
    exchange = EXCHANGES[name]
    for body in as_objects([*mutations(exchange.request)]):
        if api := api_of("POST", exchange.url, body):
            request = ApiRequest(exchange.url, (), body := api.opened(body))
            assert isinstance(api.model(request), str) and isinstance(
                api.bypass(request), str | None
            )
            assert is_digest(digest([api.keyed(body), *api.conversation(body)]))
    api = api_of("POST", exchange.url, exchange.request)
    documents = api.documents(b"".join(exchange.chunks).decode("latin-1"))
    for text in [json.dumps(odd) for document in documents for odd in mutations(document)]:
        reader = api.reader(exchange.request)
        reader.read_frame(Frame("", text, 0))
        reader.read_body(text)
        assert reader.usage().input_tokens >= 0
        assert all(isinstance(part.text, str) for turn in api.answers(text) for part in turn.parts)


@pytest.mark.parametrize("has_total", [False, True])
def test_a_stream_of_several_prompts_counts_them_all_once(has_total):
    ends = [{"choices": [{"index": n, "text": "a", "finish_reason": "stop"}]} for n in (0, 1)]
    total = {"choices": [], "usage": {"prompt_tokens": 14, "completion_tokens": 6}}
    client = client_for(*sse(*(end | OPENAI_USAGE for end in ends), *[total] * has_total, "[DONE]"))
    client.post(EXCHANGES["completions"].url, json={"prompt": ["a", "b"], "stream": True})
    spent = client.cache.report().total.spent
    assert (spent.input_tokens, spent.output_tokens) == (14, 6)
