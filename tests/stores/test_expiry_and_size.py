import gc
import os
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

from lmcache import CachedLm, CacheMissError, InMemoryLmCache, open_store
from tests.helpers import ask, counting_lm, entry_for, files_under, keys_of

LOCAL = ["memory:", "cache.sqlite", "shards"]


def aged(prompt, answer="stored", **age):
    return entry_for(ask(prompt), answer, created_at=datetime.now(UTC) - timedelta(**age))


async def put(store, *entries):
    for entry in entries:
        await store.put(entry.key, entry)


@pytest.mark.parametrize("name", LOCAL)
async def test_an_expired_entry_is_a_miss_and_a_read_deletes_nothing(name):
    store = open_store(name, ttl=timedelta(days=7))
    await put(store, aged("young", days=6), aged("old", days=8))
    lm = CachedLm(counting_lm(), store, "cache-only")
    assert (await lm.complete(ask("young"))).cache.status == "hit"
    with pytest.raises(CacheMissError, match="expired"):
        await lm.complete(ask("old"))
    assert await store.get(lm.key_for(ask("old"))) is None and len(await keys_of(store)) == 2


@pytest.mark.parametrize("name", LOCAL[1:])
async def test_age_is_the_entrys_own_not_the_files_or_the_readers(name, tmp_path):
    entry = aged("a", days=365)
    async with open_store(name, ttl=None) as store:
        await put(store, entry)
    for path in files_under(tmp_path):
        os.utime(path, (0, 0))
    assert await open_store(name, ttl=timedelta(seconds=1)).get(entry.key)


async def test_memory_drops_the_least_recently_used():
    lm = CachedLm(counting_lm(), InMemoryLmCache(max_bytes=350_000))
    for letter in "abcad":
        await lm.complete(ask(letter * 100_000))
    assert set(await keys_of(lm.store)) == {lm.key_for(ask(each * 100_000)) for each in "acd"}


async def test_memory_counts_what_it_takes_and_leaves_the_collector_little_to_walk():
    store = InMemoryLmCache(max_bytes=500_000)
    await put(store, aged("first"))
    gc.collect()
    objects = len(gc.get_objects())
    tracemalloc.start()
    try:
        for number in range(500):
            await put(store, aged(str(number), "\N{THINKING FACE} word" * 100))
        gc.collect()
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(gc.get_objects()) - objects < 2 * len(await keys_of(store))
    assert 400_000 < taken < 600_000


@pytest.mark.parametrize("name", LOCAL[1:])
async def test_a_store_on_disk_drops_the_oldest(name, tmp_path):
    entries = [aged(str(age), "x" * 20_000, minutes=age) for age in range(100, 0, -1)]
    async with open_store(name, max_bytes=500_000) as store:
        await put(store, *entries)
        kept = set(await keys_of(store))
    assert len(kept) > 10 and kept == {entry.key for entry in entries[-len(kept) :]}
    assert sum(map(len, files_under(tmp_path).values())) < 600_000


@pytest.mark.parametrize("name", LOCAL)
async def test_an_answer_larger_than_the_store_is_returned_and_evicts_nothing(name):
    lm = CachedLm(counting_lm(), open_store(name, max_bytes=200_000))
    await lm.complete(ask())
    result = await lm.complete(ask("x" * 300_000))
    assert result.value.text == "answer 2" and "max_bytes" in result.cache.reason
    assert await keys_of(lm.store) == [lm.key_for(ask())]
