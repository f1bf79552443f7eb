import random
from pathlib import Path

import pytest

from lmcache import (
    CachedLm,
    Cost,
    JsonShardLmCache,
    LmRequest,
    Message,
    SqliteLmCache,
    manage,
    open_store,
)
from lmcache.manage.removal import plan_clear
from tests.helpers import ask, counting_lm, entry_for, files_under, keys_of
from tests.manage.helpers import DAY, aged, damage, is_redis, make_newer, prompts_in, put

ON_DISK = pytest.mark.parametrize("name", ["cache.sqlite", "shards"])


def bulky(count):
    noise = random.Random(0)
    return [aged(f"{n} {noise.randbytes(10_000).hex()}", n / 100) for n in range(count)]


def size_of(folder):
    return sum(map(len, files_under(folder).values()))


async def test_dropping_one_answer_makes_only_that_request_miss(store):
    lm = CachedLm(counting_lm(), store)
    bad, _ = [await lm.complete(ask(prompt)) for prompt in ("bad", "good")]
    assert await manage.remove(store, bad.cache.key[:8], bad.cache.key) == [bad.cache.key]
    again = [await lm.complete(ask(prompt)) for prompt in ("bad", "good")]
    assert [each.value.text for each in again] == ["answer 3", "answer 2"]


async def test_nothing_is_removed_if_any_key_is_bad(store):
    await put(store, *(aged(key, key=key.ljust(64, "0")) for key in ("a1", "a2", "b")))
    for other in ("a", "c", "?"):
        with pytest.raises(ValueError):
            await manage.remove(store, "b", other)
    assert len(await keys_of(store)) == 3


async def test_by_default_an_entry_stays_only_if_younger_than_7_days(store):
    await put(store, aged("young", 6.9), aged("old", 7.1))
    await manage.prune(store)
    assert await prompts_in(store) == ["young"]


@pytest.mark.parametrize("name", ["memory:", "cache.sqlite"])  # With no index, and with one.
async def test_by_default_an_entry_stays_only_if_among_the_newest_500(name):
    store = open_store(name)
    entries = await put(store, *(aged(str(n), n / 100) for n in range(502)))
    assert (await manage.prune(store, keep_last=None, older_than=9 * DAY)).keys == ()
    assert set((await manage.prune(store)).keys) == {entry.key for entry in entries[500:]}
    assert len(await keys_of(store)) == 500


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"keep_last": 3}, "abc"),
        ({"keep_last": 0}, ""),
        ({"older_than": 25 * DAY}, "ab"),
        ({"max_bytes": 10**9}, "abcd"),
        ({"keep_last": 3, "older_than": 15 * DAY}, "a"),
        ({"keep_last": 1, "older_than": 99 * DAY}, "a"),
        ({"keep_last": 1, "model": "big"}, "abc"),
        ({"provider": "other"}, "abd"),
        ({"role": "judge"}, "bcd"),
        ({"model": "none"}, "abcd"),
    ],
    ids=str,
)
async def test_only_the_bounds_given_apply_and_only_within_the_filters(store, options, left):
    await put(
        store,
        aged("a", 10, role="judge"),
        aged("b", 20, model="big"),
        aged("c", 30, provider="other"),
        aged("d", 40, model="big"),
    )
    planned = await manage.prune(store, dry_run=True, **options)
    assert await prompts_in(store) == list("abcd")
    assert await manage.prune(store, **options) == planned
    assert await prompts_in(store) == list(left) and planned.kept == len(left)


async def test_expired_entries_go_too_and_take_no_live_ones_place(store):
    await put(store, aged("live", 5), aged("gone", 2, ttl=DAY), aged("x", 2, ttl=DAY, model="big"))
    removal = await manage.prune(store, keep_last=1, model="m")
    assert removal.expired == (not is_redis(store))
    assert await prompts_in(store) == (["live"] if is_redis(store) else ["x", "live"])


async def test_a_size_bound_keeps_the_newest_that_fit(store):
    entries = await put(store, *bulky(60))
    await manage.prune(store, max_bytes=500_000)
    kept = set(await keys_of(store))
    assert kept == {entry.key for entry in entries[: len(kept)]}
    assert 400_000 < (await manage.stats(store)).total.bytes <= 500_000


@ON_DISK
async def test_space_is_really_given_back(name, tmp_path):
    store = open_store(name)
    await put(store, *bulky(100))
    assert size_of(tmp_path) > 2_000_000
    await manage.prune(store, max_bytes=500_000)
    assert size_of(tmp_path) < 540_000  # With the store still open, and SQLite's shared memory.
    await manage.clear(store)
    assert size_of(tmp_path) < 100_000


async def test_a_file_too_large_to_rebuild_shrinks_in_steps(monkeypatch):
    monkeypatch.setattr("lmcache.stores.sqlite.upkeep._LARGEST_REBUILT", 0)
    monkeypatch.setattr("lmcache.stores.sqlite.upkeep._PAGES_PER_STEP", 100)
    store = SqliteLmCache("cache.sqlite")
    await put(store, *bulky(100))
    await manage.prune(store, keep_last=5)
    assert Path("cache.sqlite").stat().st_size < 300_000
    assert not (await manage.verify(store)).damaged


async def test_a_large_file_is_rebuilt_if_steps_leave_it_over_the_size_bound(monkeypatch):
    monkeypatch.setattr("lmcache.stores.sqlite.upkeep._LARGEST_REBUILT", 0)
    store, noise = SqliteLmCache("cache.sqlite"), random.Random(0)
    await put(store, *(aged(f"{n} " * 100, noise.random()) for n in range(600)))
    await manage.prune(store, max_bytes=500_000)
    assert 300_000 < Path("cache.sqlite").stat().st_size <= 500_000


@pytest.mark.parametrize("largest_rebuilt", [0, 2**20])
async def test_a_removed_entry_leaves_no_copy_in_a_sqlite_file(largest_rebuilt, monkeypatch):
    monkeypatch.setattr("lmcache.stores.sqlite.upkeep._LARGEST_REBUILT", largest_rebuilt)
    store = SqliteLmCache("cache.sqlite")
    private, _ = await put(store, aged("private prompt", 0, "private answer"), aged("other"))
    await manage.remove(store, private.key)
    assert not any(b"private" in data for data in files_under(".").values())


async def test_pruning_a_conversations_early_turns_leaves_the_later_whole(store):
    requests = [ask(messages=[Message.user(str(n)) for n in range(end)]) for end in (1, 2, 3)]
    *_, last = await put(store, *map(entry_for, requests))
    await manage.prune(store, keep_last=1)
    assert LmRequest.model_validate((await store.read(last.key)).request) == requests[-1]


async def test_bad_bounds_remove_nothing(store):
    await put(store, aged("a", 99))
    for options in ({"keep_last": -1}, {"max_bytes": "1GB"}, {"older_than": "7d"}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} is"):
            await manage.prune(store, **options)
    assert await prompts_in(store) == ["a"]


async def test_clear_removes_damaged_entries_too_and_says_what_was_paid(store):
    paid = Cost(llm_calls=1, output_tokens=7, usd="0.5")
    _, bad = await put(store, aged("a", cost=paid), aged("b", cost=Cost.zero()))
    damage(store, bad.key)
    removal = await manage.clear(store)
    assert (len(removal.keys), removal.paid, await keys_of(store)) == (2, paid, [])


async def test_clear_leaves_other_files_and_newer_entries(tmp_path):
    store = JsonShardLmCache(tmp_path)
    ours, newer = await put(store, aged("a"), aged("b"))
    make_newer(store, newer)
    for name in ("notes.json", f"{ours.key[:2]}/notes.json"):
        Path(name).write_text("{}")
    others = {name: data for name, data in files_under(tmp_path).items() if ours.key not in name}
    assert (await manage.clear(store)).newer == (newer.key,)
    assert files_under(tmp_path) == others


async def test_clear_leaves_other_caches_on_a_redis_server(redis_url):
    ours, theirs = open_store(redis_url), open_store(f"{redis_url}nested:")
    for store in (ours, theirs):
        await put(store, aged("a"))
    await manage.clear(ours)
    assert (await prompts_in(ours), await prompts_in(theirs)) == ([], ["a"])


async def test_an_entry_written_while_the_question_waits_is_left_alone(store):
    await put(store, aged("refreshed", 9), aged("old", 9))
    plan = await plan_clear(store)
    await put(store, aged("refreshed", 1), aged("new"))
    assert len((await plan.carry_out()).keys) == 1
    assert await prompts_in(store) == ["new", "refreshed"]
