"""Pruning by last use."""

import time

import pytest

from lmcache import CachedLm, manage, open_store
from lmcache.cache.backend import catalog_of
from lmcache.runs.kept import answer_id
from tests.helpers import ask, counting_lm
from tests.manage.helpers import DAY, aged, prompts_in, put, sql
from tests.runs.records import a_call, write_record

COUNTING = pytest.mark.parametrize("name", ["memory:", "cache.sqlite"])


async def hit(store, prompt):
    assert (await CachedLm(counting_lm(), store).complete(ask(prompt))).cache.status == "hit"


def skip_days(monkeypatch, days):
    later = time.time() + days * DAY.total_seconds()
    monkeypatch.setattr(time, "time", lambda: later)


@COUNTING
async def test_unused_for_goes_by_the_last_hit_or_else_by_age(name, monkeypatch):
    store = open_store(name)
    await put(store, aged("new", 1), aged("used", 50), aged("unused", 60))
    await hit(store, "used")
    await manage.prune(store, unused_for=30 * DAY)
    assert await prompts_in(store) == ["new", "used"]
    skip_days(monkeypatch, 29.5)
    await manage.prune(store, unused_for=30 * DAY)
    assert await prompts_in(store) == ["used"]


@COUNTING
async def test_only_a_prune_with_no_bound_spares_what_was_used_in_7_days(name, monkeypatch):
    store = open_store(name)
    await put(store, aged("used", 50), aged("unused", 60))
    await hit(store, "used")
    assert len((await manage.prune(store, older_than=7 * DAY, dry_run=True)).keys) == 2
    skip_days(monkeypatch, 6.9)
    await manage.prune(store)
    assert await prompts_in(store) == ["used"]
    skip_days(monkeypatch, 0.2)
    await manage.prune(store)
    assert await prompts_in(store) == []


async def test_hits_from_before_there_were_hit_times_count_as_recent():
    async with open_store("cache.sqlite") as store:
        await put(store, aged("used", 50), aged("unused", 60))
        await hit(store, "used")
    for trigger in ("first_hit", "later_hit", "hits_gone"):
        sql(store, f"DROP TRIGGER {trigger}")
    sql(store, "DROP TABLE last_hits")
    for _ in range(2):  # Before the file has the table, and after.
        await manage.prune(store, unused_for=DAY)
        assert await prompts_in(store) == ["used"]


def record_use(store, entry, *name):
    call = a_call(key=entry.key, status="hit", answer=answer_id(entry))
    write_record([call], *name, store=catalog_of(store).location)


@pytest.mark.parametrize("name", ["cache.sqlite", "shards"])
async def test_a_runs_record_shows_a_use_that_the_store_did_not_count(name, monkeypatch):
    store = open_store(name)
    used, elsewhere = await put(store, aged("used", 50), aged("used in another store", 60))
    record_use(store, used)
    record_use(open_store("other.sqlite"), elsewhere)
    for bounds in ({}, {"unused_for": DAY}):
        assert (await manage.prune(store, dry_run=True, **bounds)).keys == (elsewhere.key,)
    skip_days(monkeypatch, 8)
    assert (await manage.prune(store)).kept == 0


async def test_a_prune_with_no_bound_spares_the_newest_run_of_a_given_name(monkeypatch):
    store = open_store("cache.sqlite")
    first, second, unnamed = await put(store, aged("first"), aged("second"), aged("unnamed"))
    record_use(store, first, "baseline", True)
    record_use(store, second, "baseline", True)
    record_use(store, unnamed, "eval.py", False)
    skip_days(monkeypatch, 30)
    await manage.prune(store)
    assert await prompts_in(store) == ["second"]
    assert (await manage.prune(store, unused_for=7 * DAY)).kept == 0
