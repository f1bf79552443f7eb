"""Each embeddings API's batches, taken apart and put together in the provider's own text."""

import json
from decimal import Decimal

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmcache import InMemoryLmCache
from lmcache.http import CachingTransport
from lmcache.support.json_outline import outline
from lmcache.wire.batches.shares import decimal_shares, whole_shares
from tests.http.embedding import embedded, vector_of

GOOGLE = "https://generativelanguage.googleapis.com/v1beta/models/gemini-embedding-2"
VERTEX = "https://aiplatform.googleapis.com/v1/publishers/google/models/text-embedding-005"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/cohere.embed-v4%3A0/invoke"
COUNT_HEADER = "x-amzn-bedrock-input-token-count"


def openai(texts):
    body = {"model": "m", "input": texts}
    return body, embedded(body)


def openrouter(texts):
    body, reply = openai(texts)
    reply["usage"]["cost"] = 0.375 * len(texts)
    return body, reply


def googles_openai(texts):
    body, reply = openai(texts)
    del reply["data"][0]["index"]
    return body, reply


def ollama(texts):
    reply = {"model": "m", "embeddings": list(map(vector_of, texts)), "total_duration": 7}
    body = {"model": "m", "input": texts, "options": {"num_ctx": 512}}
    return body, reply | {"prompt_eval_count": 2 * len(texts)}


def gemini(texts):
    requests = [{"model": "m", "content": {"parts": [{"text": text}]}} for text in texts]
    details = [{"modality": "TEXT", "tokenCount": 2 * len(texts)}]
    usage = {"promptTokenCount": 2 * len(texts), "promptTokenDetails": details}
    vectors = [{"values": vector_of(text)} for text in texts]
    return {"requests": requests}, {"embeddings": vectors, "usageMetadata": usage}


def vertex(texts):
    statistics = {"truncated": False, "token_count": 2}
    vectors = [{"embeddings": {"statistics": statistics, "values": vector_of(t)}} for t in texts]
    body = {
        "instances": [{"content": text} for text in texts],
        "parameters": {"autoTruncate": True},
    }
    return body, {"predictions": vectors, "metadata": {"billableCharacterCount": 2 * len(texts)}}


def bedrock(texts):
    reply = {"id": "1", "embeddings": list(map(vector_of, texts)), "texts": texts}
    return {"texts": texts, "input_type": "search_query"}, reply


def cohere(texts):
    body, reply = bedrock(texts)
    kinds = {"float": reply["embeddings"], "int8": [[ord(t[0])] for t in texts], "binary": None}
    meta = {"api_version": {"version": "2"}, "billed_units": {"input_tokens": 2 * len(texts)}}
    body |= {"model": "embed-v4.0", "embedding_types": ["float", "int8"], "images": None}
    return body, reply | {"embeddings": kinds, "images": [], "meta": meta}


URLS = {
    openai: "https://api.openai.com/v1/embeddings",
    openrouter: "https://openrouter.ai/api/v1/embeddings",
    ollama: "http://ollama.test/api/embed",
    gemini: f"{GOOGLE}:batchEmbedContents",
    vertex: f"{VERTEX}:predict",
    cohere: "https://api.cohere.com/v2/embed",
    bedrock: BEDROCK,
}
SPACINGS = {"tight": {"separators": (",", ":")}, "loose": {}, "indented": {"indent": 2}}
TEXTS = ["aa", "bb", 'c"', "]{"]


def client_for(api, **spacing):
    """Its `.sent` has the texts of each request that went out."""

    def provider(request):
        body = request.content.decode()
        texts = sorted(
            (t for t in TEXTS if json.dumps(t) in body), key=lambda t: body.index(json.dumps(t))
        )
        client.sent.append(texts)
        reply = json.dumps(api(texts)[1], **spacing)
        return httpx2.Response(200, content=reply, headers={COUNT_HEADER: str(2 * len(texts))})

    cache = CachingTransport(InMemoryLmCache(), transport=httpx2.MockTransport(provider))
    client = httpx2.Client(transport=cache)
    client.cache, client.sent = cache, []
    return client


@pytest.mark.parametrize("spacing", SPACINGS.values(), ids=SPACINGS)
@pytest.mark.parametrize("api", URLS, ids=lambda api: api.__name__)
def test_every_api_is_sent_what_is_missing_and_its_reply_is_the_providers_own(api, spacing):
    a, b, c, d = TEXTS
    with client_for(api, **spacing) as client:
        for texts in ([a, b], [a, b], [c, b, d, a, c], [d], [b, c, d]):
            body, reply = api(texts)
            response = client.post(URLS[api], json=body)
            assert response.text == json.dumps(reply, **spacing)
            if api is bedrock:
                assert response.headers[COUNT_HEADER] == str(2 * len(texts))
    assert client.sent == [[a, b], [c, d]]
    total = client.cache.report().total
    assert (total.spent.input_tokens, total.saved.input_tokens) == (8, 18)


def test_an_index_that_was_left_out_as_zero_is_given_where_it_is_not_zero():
    with client_for(googles_openai) as client:
        client.post(URLS[openai], json=openai(["aa", "bb"])[0])
        data = client.post(URLS[openai], json=openai(["bb", "aa"])[0]).json()["data"]
    assert [(each["index"], each["embedding"]) for each in data] == [
        (0, vector_of("bb")),
        (1, vector_of("aa")),
    ]


@settings(max_examples=40)
@given(st.integers(0, 10**9), st.integers(0, 12), st.lists(st.integers(1, 10**5), min_size=1))
def test_shares_add_up_exactly_and_are_never_far_off(total, places, weights):
    shares = whole_shares(total, weights)
    assert sum(shares) == total and min(shares) >= 0
    assert all(abs(s - total * w / sum(weights)) <= 1 for s, w in zip(shares, weights, strict=True))
    assert sum(decimal_shares(usd := Decimal(total).scaleb(-places), weights)) == usd


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
JSON = st.recursive(
    SCALARS, lambda each: st.lists(each) | st.dictionaries(st.text(), each), max_leaves=8
)


@settings(max_examples=40)
@given(JSON, st.sampled_from(list(SPACINGS.values())), st.booleans())
def test_an_outline_finds_each_value_of_any_json(data, spacing, is_ascii):
    text = json.dumps(data, ensure_ascii=is_ascii, **spacing)
    for path, leaf in outline(text).leaves():
        value = data
        for step in path:
            value = value[step]
        assert json.loads(leaf.text_in(text)) == value


@pytest.mark.parametrize("text", ["", "{", '{"a": [1, {', '{"a"}', '"open', "]", "[" * 100_000])
def test_what_cannot_be_outlined_is_a_value_error(text):
    with pytest.raises(ValueError):
        outline(text)
