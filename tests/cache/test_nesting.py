"""Caches inside caches."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from lmcache import CachedLm, CacheMissError, FunctionLm, InMemoryLmCache, Role, Runtime
from tests.helpers import PATIENCE, ask, counting_lm, entry_for, keys_of


def cached(lm, **options):
    return CachedLm(lm, InMemoryLmCache(), **options)


@pytest.mark.parametrize(
    ("how", "temperature", "paid"), [("repeats", 1, 9), ("samples", 1, 9), ("repeats", 0, 1)]
)
async def test_each_outer_sample_has_its_own_inner_samples(how, temperature, paid):
    store, provider = InMemoryLmCache(), counting_lm()
    question = ask("inner", sampling={"temperature": temperature})

    async def run(order):
        inner = CachedLm(provider, store, repeats="distinct")

        async def vote(request):
            if how == "samples":
                votes = await inner.samples(question, 3)
            else:
                votes = [await inner.complete(question) for _ in range(3)]
            return ",".join(each.value.text for each in votes)

        outer = cached(FunctionLm(vote, fingerprint="vote"))
        return {n: (await outer.complete(ask(sample=n))).value.text for n in order}

    first = await run([0, 1, 2])
    assert len(set(",".join(first.values()).split(","))) == paid
    assert await run([2, 0, 1]) == first
    assert len(provider.requests) == paid


async def test_a_sample_that_passes_through_keeps_its_key():
    inner = cached(counting_lm())
    results = await cached(inner).samples(ask(), 3)
    assert sorted(await keys_of(inner.store)) == sorted(each.cache.key for each in results)


@pytest.mark.parametrize("policy", ["never", "refresh"])
async def test_an_inner_cache_that_is_cache_only_never_goes_live(policy):
    provider = counting_lm()
    with pytest.raises(CacheMissError):
        await cached(cached(provider, policy="cache-only")).complete(ask(), policy)
    assert provider.requests == []


async def test_a_role_that_calls_itself_does_not_wait_for_its_own_slot():
    async def agent(request):
        task = request.messages[-1].text
        return "leaf" if task == "part" else (await run["agent"].complete("part")).value.text

    role = Role(FunctionLm(agent, fingerprint="agent"), "m", max_concurrency=1)
    run = Runtime({"agent": role}, store="memory:")
    async with asyncio.timeout(PATIENCE):
        assert (await run["agent"].complete("whole")).value.text == "leaf"


async def test_outer_namespaces_share_nothing_in_an_inner_cache():
    inner = cached(counting_lm())
    for _ in range(2):
        results = [await cached(inner, namespace=name).complete(ask()) for name in "AB"]
        assert [each.value.text for each in results] == ["answer 1", "answer 2"]
    assert (await inner.complete(ask())).value.text == "answer 3"


async def test_an_outer_entry_expires_with_the_inner_one_behind_it(monkeypatch):
    inner, born = cached(counting_lm()), datetime.now(UTC) - timedelta(minutes=59)
    entry = entry_for(ask(), "old", ttl=timedelta(hours=1), created_at=born)
    await inner.store.put(inner.key_for(ask()), entry)
    outer = cached(inner)
    assert (await outer.complete(ask())).value.text == "old"
    later = time.time() + 120
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await outer.complete(ask())).value.text == "answer 1"
    assert outer.report().total.expired == 1


async def test_an_outer_accept_reaches_an_inner_cache():
    inner = cached(counting_lm())
    await inner.complete(ask())
    outer = cached(inner, accept=lambda response: response.text == "answer 3")
    results = [await outer.complete(ask()) for _ in range(3)]
    assert [each.value.text for each in results] == ["answer 2", "answer 3", "answer 3"]


async def test_an_outer_accept_does_not_judge_the_other_calls_of_a_function():
    inner = cached(counting_lm())

    async def agent(request):
        return (await inner.complete(ask("part"))).value.text

    outer = cached(FunctionLm(agent, fingerprint="agent"), accept=lambda response: False)
    assert [(await outer.complete(ask())).value.text for _ in range(2)] == ["answer 1"] * 2
