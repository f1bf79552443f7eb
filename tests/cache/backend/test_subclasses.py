"""A subclass of a built-in store has its overrides called, and loses nothing by having them."""

import asyncio
import io

import pytest

from lmcache import CachedLm, InMemoryLmCache, manage, open_store
from tests.helpers import PATIENCE, ask, counting_lm, entry_for, keys_of
from tests.reliability.helpers import Gate

METHODS = ["get", "put", "put_if_absent", "claim", "release", "read", "delete"]


def overriding(location, *names, **options):
    """A store of a subclass that notes each call of these methods in `calls`."""
    base = type(open_store(location))

    def override(name):
        async def method(self, *arguments):
            self.calls.append(name)
            return await getattr(base, name)(self, *arguments)

        return method

    subclass = type("Noting", (base,), {"calls": [], **{name: override(name) for name in names}})
    return subclass(location, **options)


@pytest.mark.parametrize("name", METHODS)
async def test_a_subclass_waits_for_another_processs_claim_and_holds_its_own(location, name):
    store, other, gate = overriding(location, name), open_store(location), Gate("paid")
    lm, theirs = CachedLm(gate.lm, store, on_error="raise"), entry_for(ask("theirs"))

    assert await other.claim(theirs.key, "another process", PATIENCE)
    waiting = asyncio.create_task(lm.complete(ask("theirs")))
    paying = asyncio.create_task(lm.complete(ask("ours")))
    await gate.entered.wait()
    assert not await other.claim(lm.key_for(ask("ours")), "another process", PATIENCE)
    await other.put_if_absent(theirs.key, theirs)
    gate.open()

    assert [(await call).value.text for call in (waiting, paying)] == ["stored", "paid"]
    assert await other.claim(lm.key_for(ask("ours")), "another process", PATIENCE)


async def test_a_call_goes_through_an_overridden_get_and_put(location):
    store = overriding(location, "get", "put")
    lm = CachedLm(counting_lm(), store)
    assert [(await lm.complete(ask())).cache.status for _ in range(2)] == ["miss", "hit"]
    assert store.calls.count("put") == 1 and store.calls[-1] == "get"


async def test_management_goes_through_the_overrides(location):
    source, store = InMemoryLmCache(), overriding(location, "put", "read", "delete")
    entries = [entry_for(ask(prompt)) for prompt in "abc"]
    for entry in entries:
        await source.put(entry.key, entry)

    async def calls_of(work):
        store.calls.clear()
        await work
        return store.calls

    assert (await calls_of(manage.copy(source, store))).count("put") == 3
    assert await calls_of(manage.export_entries(store, io.BytesIO())) == ["read"] * 3
    assert await calls_of(manage.read_entry(store, entries[0].key)) == ["read"]
    assert await calls_of(manage.remove(store, entries[0].key)) == ["delete"]
    assert (await calls_of(manage.prune(store, keep_last=1))).count("delete") == 1
    assert (await calls_of(manage.clear(store))).count("delete") == 1
    assert await keys_of(store) == []


@pytest.mark.parametrize("name", ["get", "put", "read"])
async def test_a_subclass_still_counts_hits(name):
    store = overriding("cache.sqlite", name)
    lm = CachedLm(counting_lm(), store)
    for _ in range(3):
        await lm.complete(ask())
    assert (await manage.stats(store)).total.hits == 2
