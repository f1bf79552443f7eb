"""A claim lasts as long as its call, and not much longer than its process."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from lmcache import CachedLm, InMemoryLmCache, open_store
from lmcache.cache.merging import lease, merge
from lmcache.support.waiting import promise
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask
from tests.reliability.helpers import Gate, leftovers


@pytest.fixture
def locations(request, tmp_path):
    found = [str(tmp_path / "cache.sqlite"), str(tmp_path / "shards")]
    with suppress(pytest.skip.Exception):
        found.append(request.getfixturevalue("redis_url"))
    return found


def ask_each(locations, provider, prompt):
    lms = [CachedLm(provider, open_store(each), on_error="raise") for each in locations]
    return asyncio.gather(*(lm.complete(ask(prompt)) for lm in lms))


async def lead_until_told(parent, locations, prompt):
    was_told = asyncio.Event()

    async def answer(request):
        if len(provider.requests) == len(locations):
            parent.send("leading")
            parent.recv()  # It blocks the loop, as a caller's own code may.
            was_told.set()
        await was_told.wait()
        return "from the first leader"

    provider = ScriptedLm(answer)
    return [each.value.text for each in await ask_each(locations, provider, prompt)]


async def test_a_long_call_keeps_its_claim_and_a_dead_or_frozen_ones_is_taken_over(
    locations, start
):
    """It takes a whole lease, so every store and every kind of leader share the one wait."""
    leaders = {}
    for name in ("slow", "killed", "frozen"):
        leaders[name] = start(lead_until_told, locations, name)
        leaders[name].receive()
    leaders["killed"].kill()
    with closing(sqlite3.connect(locations[0], timeout=PATIENCE)) as db:
        db.execute("BEGIN IMMEDIATE")  # Or it might freeze with this lock, which is another fault.
        leaders["frozen"].signal(signal.SIGSTOP)

    provider = ScriptedLm(lambda request: "from the second")
    waits = {name: ask_each(locations, provider, name) for name in leaders}
    async with asyncio.timeout(PATIENCE):
        taken_over = await waits["killed"] + await waits["frozen"]
        assert {each.value.text for each in taken_over} == {"from the second"}

        # The slow leader's claim is the oldest: left alone, it would have run out first.
        leaders["slow"].send()
        assert {each.value.text for each in await waits["slow"]} == {"from the first leader"}
    assert len(provider.requests) == 2 * len(locations)

    leaders["frozen"].signal(signal.SIGCONT)
    leaders["frozen"].send()
    assert set(leaders["frozen"].result()) == {"from the second"}
    leaders["slow"].result()
    assert [leftovers(each) for each in locations] == [[]] * len(locations)


def test_a_lease_and_the_longest_poll_are_under_10_seconds():
    assert lease.CLAIM_SECONDS + merge.LONGEST_POLL_SECONDS < 10


async def test_a_store_of_ones_own_has_its_claims_renewed_and_released(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0)
    loop, claims, was_renewed = asyncio.get_running_loop(), [], asyncio.Event()

    class Watched(InMemoryLmCache):
        async def claim(self, key, owner, seconds):
            claims.append((key, owner))
            if len(claims) == 2:
                loop.call_soon_threadsafe(was_renewed.set)
            return await super().claim(key, owner, seconds)

    gate, store = Gate("slow"), Watched()
    leading = asyncio.create_task(CachedLm(gate.lm, store).complete(ask()))
    await asyncio.wait_for(was_renewed.wait(), PATIENCE)
    gate.open()
    key = (await leading).cache.key
    assert len(set(claims)) == 1 and await store.claim(key, "another", 1)


async def test_a_claim_that_is_made_after_its_call_was_cancelled_is_released(monkeypatch):
    monkeypatch.setattr(lease, "PARTING_SECONDS", PATIENCE)
    began, may_end = asyncio.Event(), asyncio.Event()

    class Slow(InMemoryLmCache):
        async def claim(self, key, owner, seconds):
            self.arrival = asyncio.create_task(self.arrive(key, owner, seconds))
            return await asyncio.shield(self.arrival)  # As a command already sent to a server.

        async def arrive(self, *claim):
            began.set()
            await may_end.wait()
            return await super().claim(*claim)

        async def release(self, key, owner):
            await super().release(key, owner)
            loop.call_soon_threadsafe(released.set)

    loop, released, store = asyncio.get_running_loop(), asyncio.Event(), Slow()
    lm = CachedLm(ScriptedLm([]), store)
    calling = asyncio.create_task(lm.complete(ask()))
    await began.wait()
    calling.cancel()
    with suppress(TimeoutError):  # Time for a release to overtake the claim, if it can.
        await asyncio.wait_for(released.wait(), 0.05)
    may_end.set()
    await asyncio.wait_for(asyncio.gather(store.arrival, released.wait()), PATIENCE)
    assert await store.claim(lm.key_for(ask()), "another", 1)


async def test_a_claim_is_renewed_before_its_call_has_heard_that_it_was_granted(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0)
    store, granting, renewed = InMemoryLmCache(), promise(), threading.Event()
    monkeypatch.setattr(store._backend, "claim", lambda *_: granting)
    monkeypatch.setattr(store._backend, "_renew", lambda *_: renewed.set())
    calling = asyncio.create_task(CachedLm(ScriptedLm(["paid"]), store).complete(ask()))
    while not granting._done_callbacks:
        await asyncio.sleep(0)
    granting.set_result(True)
    assert renewed.wait(PATIENCE)  # The loop stands still meanwhile, as a busy one would.
    await calling
