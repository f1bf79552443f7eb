"""A value of the right type that cannot be summed, shown or sent is refused at every door."""

import io
import json
from zlib import crc32

import pytest

from lmcache import CachedLm, Cost, LmCacheError, manage, open_store
from tests.helpers import DictStore, ask, counting_lm, entry_for, keys_of
from tests.manage.helpers import put, sql

REPLY = {"status": 200, "body": "{}"}
ABSURD = [
    ("cost", {"usd": "1e999999999"}),
    ("cost", {"usd": "1e-999999999"}),
    ("cost", {"seconds": 1e308}),
    ("cost", {"input_tokens": 10**400}),
    ("cost", {"llm_calls": 10**400}),
    ("created_at", "0001-01-01T00:00:00+23:00"),
    ("created_at", "9999-12-31T23:59:59Z"),
    ("response", REPLY | {"usage": {"output_tokens": 10**400}}),
    ("response", REPLY | {"status": 99999}),
    ("response", REPLY | {"headers": {"a": "b\r\nset-cookie: c"}}),
    ("response", REPLY | {"headers": {"a": [1]}}),
    ("request", json.loads('{"a":' * 150 + "1" + "}" * 150)),
]


def line_with(field, value):
    return json.dumps(json.loads(entry_for(ask()).to_bytes()) | {field: value}).encode()


@pytest.mark.parametrize(("field", "value"), ABSURD, ids=lambda each: str(each)[:40])
async def test_an_import_names_an_absurd_value_and_writes_nothing(field, value):
    store = open_store("cache.sqlite")
    lines = entry_for(ask("sound")).to_bytes() + b"\n" + line_with(field, value)
    with pytest.raises(ValueError, match=f"line 2 of the input is not an entry: {field}"):
        await manage.import_entries(store, io.BytesIO(lines))
    assert await keys_of(store) == []


@pytest.mark.parametrize("name", ["memory:", "cache.sqlite", "shards"])
async def test_a_store_refuses_an_absurd_value(name):
    with pytest.raises(LmCacheError, match=r"cost\.usd is over"):
        await put(open_store(name), entry_for(ask(), cost=Cost(usd="1e999999999")))


async def test_an_absurd_entry_in_a_users_store_misses_and_heals():
    store = DictStore()
    await put(store, entry_for(ask(), cost=Cost(usd="1e999999999")))
    lm = CachedLm(counting_lm(), store)
    assert [(await lm.complete(ask())).cache.status for _ in range(2)] == ["miss", "hit"]


async def test_an_absurd_entry_that_is_already_stored_is_named_and_breaks_no_total():
    store = open_store("cache.sqlite")
    bad, _ = await put(store, entry_for(ask()), entry_for(ask("sound"), cost=Cost(usd="2")))
    body = line_with("cost", {"usd": "1e999999999"})
    change = "UPDATE entries SET usd = 1e999, body = ?, checksum = ? WHERE key = ?"
    sql(store, change, body, crc32(body), str(bad.key))
    assert (await manage.stats(store)).total.paid.usd == 2
    assert list((await manage.verify(store)).damaged) == [bad.key]
    assert len((await manage.clear(store)).keys) == 2
