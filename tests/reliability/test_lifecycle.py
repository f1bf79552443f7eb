"""One store object over loops, threads, forks, cancellations and exits."""

import asyncio
import gc
import itertools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmcache import CachedLm, Role, Runtime, manage, open_store
from lmcache.cache.merging import lease
from lmcache.stores.sqlite import reader
from lmcache.support import workers
from tests.helpers import PATIENCE, ask, counting_lm, run_python
from tests.redis_server import wait_until
from tests.reliability.helpers import (
    Gate,
    Worker,
    answers_to,
    bill,
    billed_lm,
    leftovers,
    wait_for_the_others,
)

FORK, SPAWN = map(multiprocessing.get_context, ("fork", "spawn"))


def in_use():
    gc.collect()
    return threading.active_count(), len(os.listdir("/dev/fd"))


def settle():
    passing = ("lmcache-worker", "lmcache-hits")
    wait_until(lambda: not any(each.name in passing for each in threading.enumerate()))


def use_in_every_way(parent, location):
    workers._IDLE_SECONDS = reader._HITS_WAIT_SECONDS = 0.02
    lm = billed_lm(location)

    def use(rounds):
        for number in rounds:
            first = asyncio.run(answers_to(lm, [number]))
            assert asyncio.run(answers_to(billed_lm(location), [number])) == first  # Not closed.
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(lm.complete_sync, [ask(f"sync {number}")] * 2))
        settle()
        asyncio.run(lm.store.aclose())
        settle()
        return in_use()

    before = use(range(2))
    assert use(range(2, 30)) == before
    assert len(bill()) == 60 and lm.report().total.store_faults == 0


def test_successive_loops_threads_and_forgotten_stores_leak_no_thread_or_file(location, start):
    start(use_in_every_way, location).result()


def work_as_threads_give_up(parent):
    workers._IDLE_SECONDS = 1e-6
    for _ in range(10):
        jobs = [workers.in_thread(str, number) for number in range(20)]
        assert [job.result() for job in jobs] == list(map(str, range(20)))
        settle()


def test_work_that_comes_as_a_threads_wait_ends_is_done_and_leaves_no_thread(start):
    start(work_as_threads_give_up).result()


def answer_in_child(parent, lm, prompt):
    answers = asyncio.run(answers_to(lm, ["before", prompt]))
    assert lm.complete_sync(ask(f"{prompt} sync")).cache.reason is None
    assert lm.report().total.store_faults == 0
    return answers


def fork_while_busy(parent, location):
    lm, is_over = billed_lm(location), threading.Event()
    # Not `complete_sync`: asyncio sets itself up under a lock that the first child could inherit.
    (before,) = asyncio.run(answers_to(lm, ["before"]))

    def keep_busy():
        for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            asyncio.run(answers_to(lm, [f"busy {number}", "before"]))

    with ThreadPoolExecutor(1) as threads:
        busy = threads.submit(keep_busy)
        try:
            for prompt in map(str, range(8)):
                child = Worker(answer_in_child, lm, prompt, context=FORK)
                try:
                    assert child.result() == [before, lm.complete_sync(ask(prompt)).value.text]
                finally:
                    child.close()
        finally:
            is_over.set()
        busy.result()
    assert len(bill()) == len(set(bill())) and lm.report().total.store_faults == 0


def test_a_store_in_use_works_in_a_forked_child_and_goes_on_in_the_parent(location, start):
    start(fork_while_busy, location).result()
    checked = asyncio.run(manage.verify(open_store(location)))
    assert not (checked.damaged or checked.store_faults) and leftovers(location) == []


def ask_in_child(parent, location):
    parent.send("asking")
    return billed_lm(location).complete_sync(ask()).value.text


async def fork_in_mid_call(parent, location):
    gate = Gate("the parent's")
    leading = asyncio.create_task(CachedLm(gate.lm, open_store(location)).complete(ask()))
    await gate.entered.wait()
    child = Worker(ask_in_child, location, context=FORK)
    try:
        child.receive()
        gate.open()
        await leading
        return child.result()
    finally:
        child.close()


def test_a_child_forked_in_mid_call_shares_its_parents_answer(location, start):
    assert start(fork_in_mid_call, location).result() == "the parent's"
    assert bill() == []


def answer_old_and_new(parent, location):
    return asyncio.run(answers_to(billed_lm(location), ["old", "new"]))


def test_a_spawned_process_shares_the_store(location, start):
    lm = billed_lm(location)
    lm.complete_sync(ask("old"))
    child = start(answer_old_and_new, location, context=SPAWN)
    assert child.result() == asyncio.run(answers_to(lm, ["old", "new"]))
    assert bill() == ["old", "new"]


class CancelledAt:
    """Awaits `work`, and cancels its task the `count`th time that it has to wait."""

    def __init__(self, count, turns, work):
        self.count, self.turns, self.work = count, turns, work

    def __await__(self):
        resume = lambda: self.work.send(None)  # noqa: E731
        for waits in itertools.count():
            try:
                awaited = resume()
            except StopIteration as end:
                return end.value
            if waits == self.count:
                cancel_after(self.turns, asyncio.current_task())
            try:
                yield awaited
                resume = lambda: self.work.send(None)  # noqa: E731
            except BaseException as error:
                resume = lambda error=error: self.work.throw(error)  # noqa: E731


def cancel_after(turns, task):
    if turns:
        task.get_loop().call_soon(cancel_after, turns - 1, task)
    else:
        task.cancel()


async def last_event(lm, prompt):
    return [event async for event in lm.stream(prompt)][-1].metered


@pytest.mark.parametrize(
    "call", [lambda lm, prompt: lm.complete(prompt), last_event], ids=["plain", "streamed"]
)
async def test_cancellation_at_any_await_holds_nothing_and_loses_no_paid_answer(
    location, call, monkeypatch
):
    monkeypatch.setattr(lease, "PARTING_SECONDS", PATIENCE)
    roles = {"role": Role(counting_lm(delay=0.001), model="m", max_concurrency=1)}
    run = Runtime(roles, store=open_store(location), on_error="raise")

    async def cancelled_at(count, prompt):
        return await CancelledAt(count, turns, call(run["role"], prompt))

    prompts, count, turns, paid_when_cancelled = map(str, itertools.count()), 0, 0, 0
    async with asyncio.timeout(PATIENCE):
        for prompt in prompts:
            spent = run.report().total.spent.llm_calls
            task = asyncio.create_task(cancelled_at(count, prompt))
            await asyncio.wait([task])
            if task.cancelled():
                was_paid = run.report().total.spent.llm_calls > spent
                paid_when_cancelled += was_paid
                again = await run["role"].complete(prompt)
                assert again.cache.status == ("hit" if was_paid else "miss")
                count += 1
            elif paid_when_cancelled:
                break
            else:  # The count stepped over the write, which a stream makes in a task of its own.
                count, turns = 0, (turns + 1) % 8
    assert task.result().cache.status == "miss" and count >= 1
    wait_until(lambda: leftovers(location) == [] and not lease._leases)


def close_a_loop_in_mid_call(parent, location):
    gate, loop = Gate("never"), asyncio.new_event_loop()
    left = loop.create_task(CachedLm(gate.lm, open_store(location)).complete(ask()))
    loop.run_until_complete(gate.entered.wait())
    loop.close()
    wait_for_the_others(parent)
    return left.done()


def test_the_claim_of_a_call_whose_loop_was_closed_is_let_go(location, start):
    leader = start(close_a_loop_in_mid_call, location)
    leader.receive()
    wait_until(lambda: leftovers(location) == [])
    leader.send()
    assert leader.result() is False


def test_a_script_that_closes_nothing_exits_quietly_leaves_no_claim_and_hits_next_time(location):
    script = """
        import threading
        from lmcache.cache.merging import lease
        lease.PARTING_SECONDS = PATIENCE
        sys.stderr = sys.stdout
        store, is_leading = open_store(sys.argv[1]), threading.Event()
        stuck = CachedLm(ScriptedLm(lambda _: is_leading.set() or "never", delay=600), store)
        threading.Thread(target=stuck.complete_sync, args=[ask("stuck")], daemon=True).start()
        is_leading.wait()
        print(asyncio.run(CachedLm(counting_lm(), store).complete(ask())).cache.status)
    """
    assert run_python(script, location) == "miss"
    assert leftovers(location) == []
    assert run_python(script, location) == "hit"
