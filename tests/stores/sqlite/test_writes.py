"""Writes in the caller's thread, and writes that share a transaction."""

import asyncio
import os
import sqlite3
from contextlib import closing
from zlib import crc32

import pytest

from lmcache import Cost, LmCacheError, SqliteLmCache, manage
from lmcache.cache.backend import backend_of
from lmcache.stores.sqlite import at_once, rows
from lmcache.support.waiting import pacer
from tests.helpers import PATIENCE, ask, entry_for
from tests.manage.helpers import aged, put, sql


@pytest.fixture
async def store(monkeypatch):
    """It has made a write that counted as quick, however busy the machine is."""
    monkeypatch.setattr(at_once, "_QUICK_SECONDS", PATIENCE)
    async with SqliteLmCache("cache.sqlite") as store:
        await put(store, aged("first"))
        pacer.steps = 0
        yield store


def write(store, entry, replace=False):
    return backend_of(store).write(entry.key, entry, replace=replace)


@pytest.fixture
def threaded(store, monkeypatch):
    """The keys of the writes that went to a thread."""
    keys, save_all = [], backend_of(store)._save_all

    def noting(writes):
        keys.extend(each.key for each in writes)
        return save_all(writes)

    monkeypatch.setattr(backend_of(store), "_save_all", noting)
    return keys


async def test_only_a_small_write_after_a_quick_one_is_made_in_place(store, threaded, monkeypatch):
    small, large, slow, later = aged("a"), aged("x" * 2**20), aged("b"), aged("c")
    await put(store, small, large)
    monkeypatch.setattr(at_once, "_QUICK_SECONDS", 0)
    await put(store, slow, later)
    assert threaded == [large.key, later.key]


async def test_only_the_first_few_writes_of_a_burst_are_made_in_place(store, threaded):
    writes = [write(store, aged(str(number))) for number in range(100)]
    await asyncio.gather(*map(asyncio.wrap_future, writes))
    assert 90 <= len(threaded) < 100 and (await manage.verify(store)).entries == 101


async def test_a_write_or_claim_does_not_wait_for_a_lock_in_its_callers_thread(store):
    entry = aged("a")
    with closing(sqlite3.connect("cache.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        claiming = backend_of(store).claim(aged("b").key, "me", PATIENCE)
        writing = write(store, entry)
        assert not (claiming.done() or writing.done())
    assert claiming.result(PATIENCE) and writing.result(PATIENCE).earlier is None
    assert await store.read(entry.key) == entry


async def test_ctrl_c_in_mid_write_does_not_lose_the_answer(store, monkeypatch):
    entry, insert = aged("a"), rows.insert

    def interrupted(db, entries):
        monkeypatch.setattr(rows, "insert", insert)
        insert(db, entries)
        raise KeyboardInterrupt

    monkeypatch.setattr(rows, "insert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(store, entry)
    assert await store.read(entry.key) == entry


async def test_writes_that_share_a_transaction_each_have_their_own_outcome(store):
    (newer,), body = await put(store, aged("newer")), b'{"version": 9}'
    change = "UPDATE entries SET body = ?, checksum = ? WHERE key = ?"
    sql(store, change, body, crc32(body), str(newer.key))
    first, second, last = aged("q", 0, "first"), aged("q", 0, "second"), aged("last")
    absurd = entry_for(ask("absurd"), cost=Cost(usd="1e99"))
    with closing(sqlite3.connect("cache.sqlite")) as other:  # So that they queue up.
        other.execute("BEGIN IMMEDIATE")
        writes = [write(store, each) for each in (aged("a"), first, newer, absurd, second, last)]
    assert [writes[i].result(PATIENCE).earlier for i in (0, 1, 5)] == [None] * 3
    assert writes[4].result().earlier.response == first.response
    for place, message in ((2, "too new"), (3, "usd is over")):
        with pytest.raises(LmCacheError, match=message):
            writes[place].result()
    assert [await store.read(each.key) for each in (first, last)] == [first, last]


async def test_the_log_stays_short_under_writes_in_place(store):
    sizes = []
    for number in range(100):
        pacer.steps = 0
        await put(store, aged(str(number), 0, "x" * 150_000))
        sizes.append(os.path.getsize("cache.sqlite-wal"))
    assert max(sizes) < 5 * 2**20


async def test_claims_that_share_a_transaction_are_granted_as_if_in_turn(store):
    free, taken, lapsed = (aged(prompt).key for prompt in "abc")
    assert await store.claim(taken, "thé, other", PATIENCE) and await store.claim(lapsed, "x", 0)
    wanted = [(free, "me"), (free, "you"), (free, "me"), (taken, "me"), (lapsed, "me")]
    wanted += [(taken, "thé, other")]
    with backend_of(store).file.writer(), closing(sqlite3.connect("cache.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        asked = [backend_of(store).claim(key, owner, PATIENCE) for key, owner in wanted]
    assert [each.result(PATIENCE) for each in asked] == [True, False, True, False, True, True]
    assert not await store.claim(lapsed, "x", PATIENCE)


async def test_writes_that_fail_together_each_have_a_traceback_of_their_own(store, monkeypatch):
    def full(db, entries):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(rows, "insert", full)
    with closing(sqlite3.connect("cache.sqlite")) as other:  # So that they queue up.
        other.execute("BEGIN IMMEDIATE")
        writes = [write(store, aged(str(number))) for number in range(20)]
    depths = set()
    for each in writes:
        with pytest.raises(LmCacheError, match="disk is full") as raised:
            each.result(PATIENCE)
        assert isinstance(raised.value.__cause__, sqlite3.OperationalError)
        depths.add(len(raised.traceback))
    assert len(depths) == 1
