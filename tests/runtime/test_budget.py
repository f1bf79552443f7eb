import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from lmcache import (
    Budget,
    BudgetExceededError,
    CachedLm,
    InMemoryLmCache,
    LmProviderError,
    LmResponse,
    Message,
    Price,
    Role,
    Runtime,
)
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, keys_of

A_DOLLAR_A_TOKEN = {"m": Price(input=1_000_000, output=1_000_000)}


def run_with(budget, lm=None, store=None, **options):
    lm = lm or counting_lm(delay=0.001)
    roles = {"a": Role(lm, model="m"), "b": Role(lm, model="m")}
    return Runtime(roles, store=store or InMemoryLmCache(), budget=budget, **options)


async def outcomes(*calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    return [type(each) if isinstance(each, Exception) else each.cache.status for each in results]


@pytest.mark.parametrize("budget", [Budget(usd=6), Budget(tokens=6), Budget(llm_calls=2)])
async def test_a_budget_is_run_wide_and_hits_go_on_after_it_is_spent(budget):
    run = run_with(budget, prices=A_DOLLAR_A_TOKEN)
    await run["a"].complete("first")
    await run["b"].complete("second")
    with pytest.raises(BudgetExceededError, match=r"the budget of \w+=\d is spent"):
        await run["a"].complete("third")
    assert await outcomes(run["a"].complete("second")) == ["hit"]
    assert len(run["a"].inner.requests) == 2


async def test_calls_in_flight_past_the_limit_are_returned_and_stored(store):
    everyone = asyncio.Barrier(5)

    async def answer(request):
        await everyone.wait()
        return "one two"

    run = run_with(Budget(usd=1), ScriptedLm(answer), store, prices=A_DOLLAR_A_TOKEN)
    assert await outcomes(*(run["a"].complete(str(n)) for n in range(5))) == ["miss"] * 5
    assert len(await keys_of(store)) == 5 and run.report().total.spent.usd == Decimal(15)
    assert await outcomes(run["a"].complete("more")) == [BudgetExceededError]


async def test_llm_calls_never_overshoots():
    run = run_with(Budget(llm_calls=7))
    results = await outcomes(*(run["ab"[n % 2]].complete(str(n)) for n in range(100)))
    assert results.count("miss") == len(run["a"].inner.requests) == 7
    assert results.count(BudgetExceededError) == 93


async def test_a_failed_call_counts_towards_llm_calls():
    run = run_with(Budget(llm_calls=1), ScriptedLm([LmProviderError("timed out"), "a"]))
    assert await outcomes(run["a"].complete("hi")) == [LmProviderError]
    assert await outcomes(run["a"].complete("hi")) == [BudgetExceededError]


async def test_merged_calls_take_one_call_of_the_budget():
    run = run_with(Budget(llm_calls=1))
    assert sorted(await outcomes(*(run["a"].complete("hi") for _ in range(5)))) == ["hit"] * 4 + [
        "miss"
    ]


async def test_streams_and_uncached_calls_are_budgeted_too():
    run = run_with(Budget(llm_calls=0))
    with pytest.raises(BudgetExceededError):
        await anext(run["a"].stream("hi"))
    assert await outcomes(run["a"].complete("hi", "never")) == [BudgetExceededError]


async def test_each_attempt_of_a_parse_is_budgeted():
    class Verdict(BaseModel):
        correct: bool

    run = run_with(Budget(llm_calls=2))
    assert await outcomes(run["a"].parse("hi", Verdict)) == [BudgetExceededError]
    assert run.report().total.spent.llm_calls == len(run["a"].inner.requests) == 2


async def test_an_inner_caches_hit_takes_nothing_from_the_budget():
    inner = CachedLm(counting_lm(), InMemoryLmCache())
    await inner.complete(ask("known"))
    run = run_with(Budget(llm_calls=1), inner)
    for prompt in ("known", "new"):
        await run["a"].complete(prompt)
    assert run.report().total.spent.llm_calls == 1


async def test_a_dollar_budget_needs_a_price_for_a_live_call_and_not_for_a_hit():
    store = InMemoryLmCache()
    await run_with(None, store=store)["a"].complete("known")
    run = run_with(Budget(usd=5), store=store)
    assert await outcomes(run["a"].complete("known")) == ["hit"]
    with pytest.raises(BudgetExceededError, match="model 'm' has no known price; pass prices="):
        await run["a"].complete("new")
    assert run["a"].inner.requests == []


@pytest.mark.parametrize(
    "limit", [{"usd": -1}, {"usd": float("nan")}, {"tokens": 1.5}, {"calls": 1}]
)
def test_a_bad_budget_names_the_field(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Budget(**limit)


@pytest.mark.parametrize("budget", [Budget(usd=1), Budget(tokens=1)])
async def test_replies_with_no_usage_are_unpriced_and_do_not_run_on_under_a_budget(budget):
    silent = ScriptedLm(lambda request: LmResponse(assistant=Message.assistant("Hi")))
    run = run_with(budget, silent, prices=A_DOLLAR_A_TOKEN)
    for prompt in "abc":
        assert (await run["a"].complete(prompt)).cost.usd is None
    with pytest.raises(BudgetExceededError, match="last 3 replies had no usage"):
        await run["a"].complete("d")
    assert run.report().total.unpriced_calls == 3
