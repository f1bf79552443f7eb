import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmcache import CachedLm, CacheMissError, InMemoryLmCache, LmProviderError, Message, scope
from lmcache.cache.engine import age_order
from lmcache.runs.folder import find_run
from lmcache.runs.following import follower, order, spacing
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, DictStore, ask, counting_lm
from tests.runs.workers import (
    SHARED,
    as_tasks,
    as_they_complete,
    in_threads,
    run_workers,
    runtime,
    slow_lm,
)


@pytest.fixture
def unhurried(monkeypatch):
    """On a loaded machine, no limit in seconds may cut the following short."""
    monkeypatch.setattr(follower, "_ALLOWANCE_SECONDS", PATIENCE)
    monkeypatch.setattr(order, "PATIENCE_SECONDS", PATIENCE)


def outcome(program, lm, **options):
    with runtime(lm, **options) as run:
        return run_workers(program, run["worker"])


@pytest.mark.parametrize("program", [as_tasks, as_they_complete])
def test_tasks_get_their_own_answers_in_their_own_order(program, unhurried):
    first, lm = outcome(program, slow_lm()), slow_lm()
    assert outcome(program, lm, replay="last") == first
    assert outcome(program, lm) == outcome(program, lm) == first
    assert not lm.requests


def test_threads_get_their_own_answers_however_they_are_scheduled(unhurried):
    first, lm = outcome(in_threads, slow_lm()), slow_lm()
    assert sorted(outcome(in_threads, lm, replay="last")) == sorted(first)
    assert sorted(outcome(in_threads, lm)) == sorted(first)
    assert not lm.requests


async def test_an_answer_waits_for_the_request_that_follows_the_one_before(monkeypatch):
    monkeypatch.setattr(spacing, "_LONG_GAP_SECONDS", PATIENCE)
    monkeypatch.setattr(spacing, "_ALLOWANCE_SECONDS", PATIENCE)
    gaps = spacing.Spacing()
    assert gaps.goes_at_once("first") and not gaps.goes_at_once("second")
    second = asyncio.create_task(gaps.until_apart("second"))
    await asyncio.sleep(0.01)
    assert not second.done()
    gaps.asked()
    await second
    monkeypatch.setattr(spacing, "_ALLOWANCE_SECONDS", 0)
    monkeypatch.setattr(spacing, "_ALLOWANCE_SHARE", 0)
    assert all(map(gaps.goes_at_once, range(100)))


async def labelled(lm, labels):
    async def one(label):
        with scope(label=label):
            return label, (await run["worker"].complete(SHARED)).value.text

    async with runtime(lm) as run:
        return dict(await asyncio.gather(*map(one, labels)))


async def test_a_repeat_with_a_label_gets_the_sample_that_it_had(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0)
    lm = counting_lm()
    first = await labelled(lm, "abc")
    second = await labelled(lm, "xcba")
    assert second == first | {"x": "answer 4"}
    assert await labelled(lm, "xb") == {"x": "answer 4", "b": first["b"]}
    assert len(lm.requests) == 4


async def test_a_worker_keeps_its_sample_when_another_is_gone_or_new():
    async def program(numbers):
        async def work(number):
            await run["worker"].complete(f"Plan {number}.")
            return number, (await run["worker"].complete(SHARED)).value.text

        async with runtime(lm) as run:
            return dict(await asyncio.gather(*map(work, numbers))), run.report()

    lm = slow_lm()
    first, _ = await program(range(6))
    second, report = await program([9, *reversed(range(6))])
    assert second.items() > first.items() and len(lm.requests) == 14
    assert not report.total.may_be_swapped


async def test_a_rerun_needs_no_retry_where_the_run_did(unhurried):
    async def program(lm):
        async def work(number):
            await run["worker"].complete(f"Plan {number}.")
            while True:
                try:
                    return (await run["worker"].complete(SHARED)).value.text
                except LmProviderError:
                    await asyncio.sleep(0.01)

        async with runtime(lm) as run:
            return await asyncio.gather(work(0), work(1))

    first = await program(ScriptedLm(["p", "q", LmProviderError("busy"), "a", "b"], delay=0.001))
    assert await program(ScriptedLm([])) == first


async def test_a_replay_that_cannot_follow_never_hangs_and_says_so(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.01)
    async with runtime(counting_lm(delay=0.001), name="both") as run:
        await asyncio.gather(*map(run["worker"].complete, "AB"))
    async with runtime(ScriptedLm([]), replay="both") as run:
        assert (await asyncio.wait_for(run["worker"].complete("B"), PATIENCE)).cache.status == "hit"
    assert "a call that it made did not come" in str(run.report())

    monkeypatch.setattr(order, "PATIENCE_SECONDS", 2 * PATIENCE)
    async with runtime(ScriptedLm([]), replay="both") as run:
        calls = asyncio.gather(*map(run["worker"].complete, "BC"), return_exceptions=True)
        hit, miss = await asyncio.wait_for(calls, PATIENCE)
    assert hit.cache.status == "hit" and isinstance(miss, CacheMissError)


def test_a_rerun_that_stops_following_says_where_repeats_could_be_swapped(monkeypatch):
    outcome(as_they_complete, slow_lm())
    monkeypatch.setattr(follower, "_ALLOWANCE_SECONDS", 0)
    monkeypatch.setattr(follower, "_ALLOWANCE_SHARE", 0)
    with runtime(slow_lm()) as run:
        run_workers(as_they_complete, run["worker"])
    assert run.report().total.may_be_swapped == 8
    assert "holding hits back had cost 0 s; to keep" in str(run.report())


async def test_a_rerun_that_paid_gives_its_main_cause_in_one_line():
    lm, notes = counting_lm(), []
    for system, count in (
        ("Grade.", 3),
        ("Grade well.", 4),
        ("Grade well.", 4),
        ("Grade well.", 6),
    ):
        async with runtime(lm) as run:
            for number in range(count):
                await run["worker"].complete([Message.system(system), Message.user(f"{number}")])
        notes.append([note.partition(" (lmcache diff ")[0] for note in run.report().notes])
    assert notes == [
        [],
        ["main cause of paying: 3 worker calls: `system` differs"],
        [],
        ["main cause of paying: 2 calls that the run before did not make"],
    ]


@pytest.mark.parametrize("program", [as_tasks, as_they_complete])
def test_a_bare_cache_keeps_tasks_in_the_order_of_their_entries(program):
    store, lm = InMemoryLmCache(), slow_lm()
    caches = [CachedLm(lm, store, repeats="distinct") for _ in range(2)]
    first, second = (run_workers(program, each) for each in caches)
    assert first == second and len(lm.requests) == 24
    assert not caches[1].report().notes


def test_a_bare_cache_says_when_threads_could_be_swapped():
    store, both = InMemoryLmCache(), threading.Barrier(2)

    def work(_):
        both.wait(PATIENCE)
        cache.complete_sync(ask(SHARED))

    for swapped in (0, 1):
        cache = CachedLm(counting_lm(), store, repeats="distinct")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))
        assert cache.report().total.may_be_swapped == swapped
    assert "give each worker its own scope(sample=N)" in str(cache.report())
    alone = CachedLm(counting_lm(), store, repeats="distinct")
    assert [alone.complete_sync(ask(SHARED)).cache.status for _ in range(2)] == ["hit", "hit"]
    assert not alone.report().notes


def test_a_rerun_that_was_cut_short_is_not_the_one_that_is_followed(unhurried):
    first, lm = outcome(as_they_complete, slow_lm()), slow_lm()
    outcome(as_they_complete, lm)
    record = find_run("last").path
    record.write_bytes(b"".join(record.read_bytes().splitlines(keepends=True)[:3]))
    assert outcome(as_they_complete, lm) == first and not lm.requests


async def test_a_bare_cache_gives_live_answers_in_the_order_of_their_entries(monkeypatch):
    monkeypatch.setattr(age_order, "_LONGEST_HOLD_SECONDS", PATIENCE)
    second_is_written, got = asyncio.Event(), []

    class Overtaken(DictStore):
        async def put(self, key, entry):
            if entry.response.text == "answer 1":
                await second_is_written.wait()
                await asyncio.sleep(0.02)
            second_is_written.set()

    async def work(prompt):
        got.append((await cache.complete(ask(prompt))).value.text)

    cache = CachedLm(counting_lm(), Overtaken(), repeats="distinct")
    await asyncio.gather(work("A"), work("B"))
    assert got == ["answer 1", "answer 2"]
