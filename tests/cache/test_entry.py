import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmcache import (
    CachedLm,
    LmCacheEntry,
    LmCacheError,
    LmRequest,
    LmResponse,
    Message,
    ProviderHints,
    open_store,
)
from lmcache.testing import ScriptedLm
from tests import strategies
from tests.helpers import DictStore, ask, counting_lm, entry_for, keys_of, stored_bytes

entries = st.builds(
    entry_for,
    strategies.requests,
    response=strategies.responses,
    role=st.none() | strategies.texts,
    ttl=st.none() | st.timedeltas(timedelta(days=1), timedelta(days=10_000)),
)


@given(entries)
def test_an_entry_survives_its_bytes(entry):
    again = LmCacheEntry.from_bytes(entry.to_bytes())
    assert again.to_bytes() == entry.to_bytes()
    assert repr(again.response) == repr(entry.response)  # Unlike ==, it knows NaN and -0.0.
    assert (again.created_at, again.ttl, again.role) == (entry.created_at, entry.ttl, entry.role)


@settings(max_examples=30)
@given(entry=entries)
async def test_an_entry_and_its_request_survive_every_store(store, entry):
    await store.put(entry.key, entry)
    hit, whole = await store.get(entry.key), await store.read(entry.key)
    assert repr(hit.response) == repr(whole.response) == repr(entry.response)
    assert repr(LmRequest.model_validate(whole.request)) == repr(
        LmRequest.model_validate(entry.request)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: {**entry, "version": 2}, "it has format 2; upgrade lmcache"),
        (lambda entry: {**entry, "key": "abc"}, "key: String should match"),
        (lambda entry: {**entry, "response": None}, "response"),
        (lambda entry: {**entry, "created_at": "2026-01-01T00:00:00"}, "created_at"),
        (lambda entry: [entry], "entry: "),
    ],
)
def test_bytes_that_are_no_entry_are_an_error_that_names_the_cause(change, message):
    data = json.dumps(change(json.loads(entry_for(ask()).to_bytes())))
    with pytest.raises(LmCacheError, match=message):
        LmCacheEntry.from_bytes(data)


async def test_an_entry_records_the_call(store):
    lm = CachedLm(counting_lm(id="p", fingerprint="p/1", usd="0.5"), store, namespace="n")
    request = ask(output={"type": "json_object"}, sample=2)
    result = await lm.complete(request)
    entry = await store.read(result.cache.key)
    assert (entry.version, entry.key, entry.format) == (1, result.cache.key, "json")
    assert (entry.provider, entry.fingerprint, entry.model, entry.namespace) == (
        "p",
        "p/1",
        "m",
        "n",
    )
    assert (entry.response, entry.cost) == (result.value, result.cost)
    assert LmRequest.model_validate(entry.request) == request


async def test_credentials_inside_a_request_are_kept_as_digests(store):
    server = {
        "type": "mcp",
        "server_url": "https://user:SECRET@mcp.example.com/sse?token=SECRET",
        "authorization": "SECRET",
        "authorization_token": "SECRET",
        "headers": {"X-Anything": "SECRET"},
    }
    link = "Read https://files.example.com/a.pdf?X-Amz-Signature=SECRET&page=2 please"
    request = ask(
        link, provider_hints=ProviderHints(extra={"tools": [server], "api_key": "SECRET"})
    )
    lm = CachedLm(counting_lm(), store)
    kept = (await store.read((await lm.complete(request)).cache.key)).to_bytes()
    assert b"SECRET" not in kept and b"mcp.example.com/sse" in kept and b"&page=2 please" in kept
    assert lm.inner.requests == [request]


@pytest.mark.parametrize("name", ["cache.sqlite", "shards"])
async def test_without_keep_requests_no_word_of_a_request_is_stored(name, tmp_path):
    request = ask(
        "PRIVATE", tools=[{"name": "PRIVATE"}], provider_hints={"extra": {"a": "PRIVATE"}}
    )
    async with open_store(tmp_path / name, keep_requests=False) as store:
        lm = CachedLm(counting_lm(), store)
        assert [(await lm.complete(request)).cache.status for _ in range(2)] == ["miss", "hit"]
    kept = stored_bytes(tmp_path)
    assert b"PRIVATE" not in kept and b"answer 1" in kept


@pytest.mark.parametrize(
    "extra",
    [
        {"data_sources": [{"parameters": {"authentication": {"key": "SECRET"}}}]},
        {"source": {"connection_string": "Server=x;Password=SECRET"}},
        {"mcp": {"env": {"ANYTHING": "SECRET"}}},
        {"hf_token": "SECRET"},
        {"server_url": "https://SECRET@mcp.example.com/sse"},
    ],
)
async def test_a_credential_under_any_usual_name_is_kept_as_a_digest(extra):
    lm = CachedLm(counting_lm(), DictStore())
    key = (await lm.complete(ask(provider_hints={"extra": extra}))).cache.key
    kept = lm.store.entries[key].to_bytes()
    assert b"blake3:" in kept and b"SECRET" not in kept


async def test_an_answer_that_could_not_be_read_back_is_returned_and_not_stored(store):
    class Scored(LmResponse):
        score: int

    answer = Scored(assistant=Message.assistant("Hi"), score=1)
    result = await CachedLm(ScriptedLm([answer]), store).complete(ask())
    assert result.value == answer and "subclass" in result.cache.reason
    assert await keys_of(store) == []


def test_a_life_that_ends_past_the_last_date_is_refused():
    with pytest.raises(ValueError, match="or None for no expiry"):
        open_store("memory:", ttl=timedelta.max)


async def test_a_newer_entry_in_a_store_of_ones_own_is_left_as_it_is():
    class Blobs(DictStore):
        async def get(self, key):
            return LmCacheEntry.from_bytes(b'{"version": 2}')

    lm = CachedLm(counting_lm(), Blobs())
    assert "newer format" in (await lm.complete(ask())).cache.reason
    assert lm.store.entries == {}


async def test_a_schemas_own_names_are_not_taken_for_credentials():
    inner = {"type": "object", "properties": {"token": {"type": "string"}}}
    tool = {
        "name": "fetch",
        "parameters": {"$defs": {"Headers": inner}, "properties": {"env": inner}},
    }
    lm = CachedLm(counting_lm(), DictStore())
    key = (await lm.complete(ask(tools=[tool]))).cache.key
    assert lm.store.entries[key].request["tools"] == [tool]
