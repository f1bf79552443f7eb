"""Identical calls in flight share one provider call."""

import asyncio
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmcache import (
    Budget,
    BudgetExceededError,
    CachedLm,
    InMemoryLmCache,
    LmProviderError,
    Role,
    Runtime,
    open_store,
)
from lmcache.cache.merging import lease
from lmcache.providers import FunctionLm
from lmcache.support import upkeep
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, DictStore, ask, counting_lm, keys_of
from tests.reliability.helpers import (
    Gate,
    answers_to,
    bill,
    billed_lm,
    leftovers,
    together,
    wait_for_the_others,
)


async def test_1000_identical_calls_make_one_provider_call(store):
    lm = CachedLm(counting_lm(delay=0.01), store, on_error="raise")
    assert set(await answers_to(lm, ["same"] * 1000)) == {"answer 1"}
    total = lm.report().total
    assert (len(lm.inner.requests), total.misses, total.hits) == (1, 1, 999)


async def test_calls_merge_on_a_store_that_has_only_get_and_put():
    lm = CachedLm(counting_lm(delay=0.01), DictStore())
    assert set(await answers_to(lm, ["same"] * 100)) == {"answer 1"}


def test_threads_with_their_own_loops_and_store_objects_pay_once(location):
    barrier = threading.Barrier(8)

    def ask_all(number):
        lm = billed_lm(location, delay=0.002)
        barrier.wait(PATIENCE)
        if number % 2:
            return [lm.complete_sync(ask(str(each))).value.text for each in range(30)]
        return asyncio.run(answers_to(lm, range(30)))

    with ThreadPoolExecutor(8) as threads:
        seen = list(threads.map(ask_all, range(8)))
    assert len(bill()) == 30 and all(each == seen[0] for each in seen)


async def ask_in_own_order(parent, location, prompts, seed):
    lm = billed_lm(location, delay=0.02)
    prompts = random.Random(seed).sample(prompts, len(prompts))
    wait_for_the_others(parent)
    answers = await answers_to(lm, prompts)
    assert lm.report().total.store_faults == 0
    return set(zip(prompts, answers, strict=True))


@pytest.mark.parametrize("prompts", [range(100), ["same"] * 250], ids=["100 prompts", "one"])
def test_4_processes_pay_once_for_each_prompt_and_see_the_same_answers(location, start, prompts):
    seen = together([start(ask_in_own_order, location, prompts, seed) for seed in range(4)])
    assert len(bill()) == len(set(prompts)) == len(seen[0])
    assert all(each == seen[0] for each in seen)
    assert len(asyncio.run(keys_of(open_store(location)))) == len(set(prompts))
    assert leftovers(location) == []


async def streamed(lm, request):
    return "".join([event.text async for event in lm.stream(request)])


async def stream_and_sample(parent, location):
    lm = billed_lm(location, delay=0.02)
    wait_for_the_others(parent)
    streams = asyncio.gather(*(streamed(lm, ask("stream")) for _ in range(10)))
    samples = await lm.samples(ask("samples"), 5)
    return await streams + await answers_to(lm, ["stream"]), [each.value.text for each in samples]


def test_streams_merge_and_samples_never_do(location, start):
    seen = together([start(stream_and_sample, location) for _ in range(3)])
    assert Counter(bill()) == {"stream": 1, "samples": 5}
    texts, samples = seen[0]
    assert (len(set(texts)), len(set(samples))) == (1, 5)
    assert all(each == seen[0] for each in seen)


async def leader_and_followers(gate, leader, follower):
    leading = asyncio.create_task(leader.complete(ask()))
    await gate.entered.wait()
    following = [asyncio.create_task(follower.complete(ask())) for _ in range(20)]
    await follower.store.get(follower.key_for(ask()))  # It queues behind their own first reads.
    await asyncio.sleep(0)
    return leading, following


@pytest.mark.parametrize("ending", ["fails", "is cancelled"])
async def test_one_follower_takes_over_and_none_inherits_the_leaders_end(store, ending):
    gate = Gate(LmProviderError("down"), "second")
    lm = CachedLm(gate.lm, store)
    leading, following = await leader_and_followers(gate, lm, lm)
    if ending == "is cancelled":
        leading.cancel()
    gate.open()
    assert {each.value.text for each in await asyncio.gather(*following)} == {"second"}
    with pytest.raises(LmProviderError if ending == "fails" else asyncio.CancelledError):
        await leading
    assert len(gate.lm.requests) == 2


async def test_a_cancelled_follower_disturbs_nobody(store):
    gate = Gate("only")
    lm = CachedLm(gate.lm, store)
    leading, (cancelled, *following) = await leader_and_followers(gate, lm, lm)
    cancelled.cancel()
    gate.open()
    assert {each.value.text for each in await asyncio.gather(leading, *following)} == {"only"}


async def fail_together(parent, location):
    lm = CachedLm(ScriptedLm(lambda _: LmProviderError("down"), delay=0.005), open_store(location))
    wait_for_the_others(parent)
    ends = await asyncio.gather(*(lm.complete(ask()) for _ in range(50)), return_exceptions=True)
    return Counter(map(str, ends))


def test_when_every_leader_fails_nobody_hangs_and_nothing_is_stored(location, start):
    assert together([start(fail_together, location) for _ in range(3)]) == [{"down": 50}] * 3
    assert asyncio.run(keys_of(open_store(location))) == leftovers(location) == []


async def test_after_three_failed_leaders_the_rest_stop_queueing():
    under_way = []

    def answer(request):
        under_way.append(len(lm.inner.requests) - lm.report().total.failed)
        return LmProviderError("down")

    lm = CachedLm(ScriptedLm(answer, delay=0.02), InMemoryLmCache())
    await asyncio.gather(*(lm.complete(ask()) for _ in range(50)), return_exceptions=True)
    assert len(under_way) == 50 and under_way[:3] == [1, 1, 1] and max(under_way) > 1


async def test_a_follower_does_not_inherit_a_budget_refusal(store):
    provider = counting_lm()
    poor, rich = (
        Runtime({"role": Role(provider, model="m")}, store=store, budget=budget)["role"]
        for budget in (Budget(llm_calls=0), None)
    )
    refused = [asyncio.create_task(poor.complete("same")) for _ in range(5)]
    while not (lease._leaders or refused[0].done()):  # Until one of them leads.
        await asyncio.sleep(0)
    answered = await asyncio.gather(*(rich.complete("same") for _ in range(5)))
    assert {each.value.text for each in answered} == {"answer 1"}
    ends = await asyncio.gather(*refused, return_exceptions=True)
    assert any(isinstance(end, BudgetExceededError) for end in ends)


async def test_caches_nest_on_one_store_without_deadlock(store):
    provider = counting_lm(delay=0.01)
    inner = CachedLm(provider, store)
    outer = CachedLm(inner, store)
    async with asyncio.timeout(PATIENCE):
        assert set(await answers_to(outer, ["same"] * 20)) == {"answer 1"}
    assert len(provider.requests) == 1


async def test_two_stores_nested_in_opposite_orders_do_not_deadlock():
    first, second, both_lead = InMemoryLmCache(), InMemoryLmCache(), asyncio.Barrier(2)

    def nested(outside, inside):
        async def through(request):
            await both_lead.wait()
            return await CachedLm(counting_lm(), inside).complete(request)

        return CachedLm(FunctionLm(through, fingerprint="scripted"), outside).complete(ask())

    async with asyncio.timeout(PATIENCE):
        one, other = await asyncio.gather(nested(first, second), nested(second, first))
    assert one.value == other.value


async def test_a_sync_call_does_not_wait_for_a_leader_on_the_loop_that_it_blocks(store):
    gate = Gate("slow")
    leading = asyncio.create_task(CachedLm(gate.lm, store).complete(ask()))
    await gate.entered.wait()
    assert CachedLm(ScriptedLm(["quick"]), store).complete_sync(ask()).value.text == "quick"
    gate.open()
    assert (await leading).value.text == "quick"


async def call_sync_behind_a_queue(parent):
    lease.IDLE_SECONDS = upkeep.TICK_SECONDS = 0.05
    entered, opened = asyncio.Event(), asyncio.Event()

    async def answer(request):
        if request.messages[-1].text != "sync":
            entered.set()
            await opened.wait()
        return "done"

    roles = {"role": Role(ScriptedLm(answer), model="m", max_concurrency=1)}
    role = Runtime(roles, store=InMemoryLmCache())["role"]
    queued = asyncio.gather(*(role.complete(str(number)) for number in range(3)))
    await entered.wait()
    first = role.complete_sync("sync")
    opened.set()
    return [each.value.text for each in [first, *await queued]]


def test_a_sync_call_does_not_wait_for_slots_of_the_loop_that_it_blocks(start):
    assert start(call_sync_behind_a_queue).result() == ["done"] * 4
