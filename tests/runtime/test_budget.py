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
    TokenUsage,
)
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask, counting_lm, keys_of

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


A_CENT_A_CALL = {"m": Price(input=0, output=5000)}  # Each answer is two tokens.


@pytest.mark.parametrize(
    ("budget", "calls"),
    [
        (Budget(usd="0.05"), 5),
        (Budget(usd="0.055"), 6),
        (Budget(usd="1.5"), 150),
        (Budget(tokens=20), 7),
    ],
)
async def test_calls_that_start_at_once_pass_a_budget_by_one_call_at_most(budget, calls):
    run = run_with(budget, prices=A_CENT_A_CALL)
    results = await outcomes(*(run["ab"[n % 2]].complete(str(n)) for n in range(200)))
    assert results.count("miss") == len(run["a"].inner.requests) == calls
    assert results.count(BudgetExceededError) == 200 - calls
    assert run.report().total.spent.usd == Decimal(calls) / 100


async def test_a_request_that_hides_its_cost_does_not_let_a_crowd_through():
    usage = TokenUsage(input_tokens=10_000)
    lm = ScriptedLm(
        lambda _: LmResponse(assistant=Message.assistant("Hi"), usage=usage), delay=0.001
    )
    run = run_with(Budget(usd="0.05"), lm, prices={"m": Price(input=1, output=0)})
    await outcomes(*(run["a"].complete(str(n)) for n in range(200)))
    assert run.report().total.spent.usd == Decimal("0.05")


@pytest.mark.parametrize("budget", [Budget(usd=100), Budget(tokens=10**7), Budget(llm_calls=200)])
async def test_a_budget_that_is_far_off_holds_no_call_back(budget):
    everyone = asyncio.Barrier(200)

    async def answer(request):
        await everyone.wait()
        return "one two"

    run = run_with(budget, ScriptedLm(answer), prices={"m": Price(input=3, output=15)})
    calls = outcomes(*(run["a"].complete(str(n)) for n in range(200)))
    assert await asyncio.wait_for(calls, PATIENCE) == ["miss"] * 200


@pytest.mark.parametrize("together", ["gather", "group"])
def test_a_refusal_that_ends_the_program_comes_after_the_paid_answers_are_stored(together):
    async def answer(request):
        await asyncio.sleep(0.01 * (1 + int(request.messages[0].text)))
        return "one two"

    run = run_with(Budget(llm_calls=15), ScriptedLm(answer), prices=A_CENT_A_CALL)

    async def main():
        calls = [run["a"].complete(str(n)) for n in range(40)]
        if together == "gather":
            await asyncio.gather(*calls)
        async with asyncio.TaskGroup() as group:
            for call in calls:
                group.create_task(call)

    with pytest.raises((BudgetExceededError, ExceptionGroup)):
        asyncio.run(main())
    assert len(asyncio.run(keys_of(run.store))) == len(run["a"].inner.requests) == 15


async def test_a_role_that_calls_a_role_does_not_wait_for_its_own_reservation():
    async def agent(request):
        return (await run["tool"].complete("inner")).value

    roles = {"agent": Role(ScriptedLm(agent), "m"), "tool": Role(counting_lm(), "m")}
    run = Runtime(roles, store="memory:", budget=Budget(usd="0.02"), prices=A_CENT_A_CALL)
    await asyncio.wait_for(run["agent"].complete("outer"), PATIENCE)
    # The agent passes the tool's usage off as its own, and it is counted once.
    assert run.report().total.spent.usd == run.report().roles["tool"].spent.usd == Decimal("0.01")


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


async def test_a_call_does_not_wait_for_ever_for_an_outer_one_that_it_cannot_see(monkeypatch):
    monkeypatch.setattr("lmcache.cache.merging.lease.LONGEST_CALL_SECONDS", 0)

    async def agent(request):
        in_a_pool = asyncio.get_running_loop().run_in_executor  # Which carries no context.
        return (await in_a_pool(None, run["tool"].complete_sync, "inner")).value

    roles = {"agent": Role(ScriptedLm(agent), "m"), "tool": Role(counting_lm(), "m")}
    run = Runtime(roles, store="memory:", budget=Budget(tokens=100))
    assert (await asyncio.wait_for(run["agent"].complete("hi"), PATIENCE)).value.text == "answer 1"
