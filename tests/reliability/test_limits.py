"""The limits on a store's size, and on one request or answer."""

import asyncio
import random
from pathlib import Path

import pytest

from lmcache import (
    CachedLm,
    Image,
    InMemoryLmCache,
    LmResponse,
    Message,
    ProviderHints,
    manage,
    open_store,
)
from lmcache.cache import entry
from lmcache.cache.keys import key
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, keys_of
from tests.reliability.helpers import (
    answers_to,
    billed_lm,
    kind_of,
    redis_client,
    together,
    wait_for_the_others,
)

MAX_BYTES = 2**20
WRITERS, WRITES = 3, 230


def size_of(location):
    if kind_of(location) == "redis":
        client, prefix = redis_client(location)
        with client:
            return sum(map(client.strlen, client.keys(f"{prefix}*")))
    files = [Path(location)] if kind_of(location) == "sqlite" else Path(location).glob("*/*.json")
    return sum(file.stat().st_size for file in files)


async def fill(parent, location, name):
    # Redis compresses hex digits to a little over half.
    padding = 15_000 if kind_of(location) == "redis" else 7800
    lm, scans = billed_lm(location, padding=padding, max_bytes=MAX_BYTES), []
    list_keys = lm.store._backend.list_keys
    lm.store._backend.list_keys = lambda prefix: scans.append(prefix) or list_keys(prefix)
    wait_for_the_others(parent)
    for batch in range(WRITES // 10):
        await answers_to(lm, [f"{name}.{batch}.{number}" for number in range(10)])
    await lm.store.aclose()
    assert lm.report().total.not_stored == {}
    return len(scans)


def test_five_times_max_bytes_from_several_processes_stays_near_it_with_few_scans(location, start):
    scans = together([start(fill, location, name) for name in range(WRITERS)])
    checked = asyncio.run(manage.verify(open_store(location)))
    assert not checked.damaged
    size = size_of(location)
    assert size / checked.entries * WRITERS * WRITES >= 5 * MAX_BYTES
    assert 0.5 * MAX_BYTES < size < 1.4 * MAX_BYTES
    assert max(scans) < WRITES / 4


async def test_a_50_mb_request_with_images_is_cached(store):
    picture = random.Random(0).randbytes(10 * 10**6)
    images = [Image(data=picture + bytes([each]), media_type="image/png") for each in range(5)]
    request = ask(messages=[Message.user("What changed?", *images)])
    lm = CachedLm(counting_lm(), store, on_error="raise")
    assert [(await lm.complete(request)).cache.status for _ in range(2)] == ["miss", "hit"]
    assert await store.delete(lm.key_for(request))


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"inner": value}
    return value


async def assert_answered_twice_for(lm, request, reason):
    results = [await lm.complete(request) for _ in range(2)]
    assert [each.cache.reason for each in results] == [reason] * 2
    assert len(lm.inner.requests) == 2 and lm.report().total.store_faults == 0
    assert reason in str(lm.report()) and await keys_of(lm.store) == []


async def test_100_levels_of_nesting_are_cached(store):
    answer = LmResponse(assistant=Message.assistant("deep"), extra=nested(100))
    lm = CachedLm(ScriptedLm([answer]), store, on_error="raise")
    request = ask(provider_hints=ProviderHints(extra=nested(100)))
    assert [(await lm.complete(request)).value for _ in range(2)] == [answer] * 2
    assert (await store.read(lm.key_for(request))).request["provider_hints"]["extra"] == nested(100)


@pytest.mark.parametrize("depth", [101, 5000])
async def test_a_request_that_nests_too_deeply_bypasses_the_cache(depth):
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    request = ask(provider_hints=ProviderHints(extra=nested(depth)))
    await assert_answered_twice_for(lm, request, "request nests deeper than 100 levels")


@pytest.mark.parametrize("depth", [110, 5000])
async def test_an_answer_that_nests_too_deeply_is_returned_and_not_stored(store, depth):
    answer = LmResponse(assistant=Message.assistant("deep"), extra=nested(depth))
    lm = CachedLm(ScriptedLm([answer] * 2), store, on_error="raise")
    await assert_answered_twice_for(lm, ask(), "answer nests deeper than 100 levels")


async def test_a_request_that_is_too_large_bypasses_the_cache(monkeypatch):
    monkeypatch.setattr(key, "MAX_REQUEST_BYTES", 2**20)
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    await assert_answered_twice_for(lm, ask("x" * 2**20), "request is larger than 1 MiB")


async def test_an_entry_that_is_too_large_is_returned_and_not_stored(store, monkeypatch):
    monkeypatch.setattr(entry, "MAX_ENTRY_BYTES", 2**20)
    lm = CachedLm(ScriptedLm(["x" * 2**19] * 2), store, on_error="raise")
    await assert_answered_twice_for(lm, ask("x" * 2**19), "entry is larger than 1 MiB")


async def write_without_a_pause(parent, name):
    lm, longest = billed_lm("cache.sqlite", padding=20_000, max_bytes=MAX_BYTES), 0
    wait_for_the_others(parent)
    for batch in range(3):
        await answers_to(lm, [f"{name}.{batch}.{number}" for number in range(50)])
        longest = max(longest, Path("cache.sqlite-wal").stat().st_size)
    return longest


def test_sqlites_log_stays_short_under_writers_that_never_pause(start):
    longest = max(together([start(write_without_a_pause, name) for name in range(4)]))
    # It doubles whenever a reader is in the way. Left to itself it passes fifty times the limit.
    assert longest < 20 * MAX_BYTES
