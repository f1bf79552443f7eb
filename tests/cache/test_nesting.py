"""Caches inside caches."""

import asyncio

import pytest

from lmcache import CachedLm, CacheMissError, FunctionLm, InMemoryLmCache, Role, Runtime
from tests.helpers import PATIENCE, ask, counting_lm, keys_of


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
