"""However many calls there are, the caller's other tasks get their turns."""

import asyncio

from lmcache import CachedLm, InMemoryLmCache
from lmcache.cache.lm_question import LmQuestion
from lmcache.support.waiting import STEPS_PER_MISS, STEPS_PER_TURN
from tests.helpers import ask, counting_lm


async def most_in_one_turn(lm, work):
    """The most calls that ended between two turns of another task."""
    task, most, ended = asyncio.ensure_future(work), 0, lm.report().total
    while not task.done():
        await asyncio.sleep(0)
        before, ended = ended, lm.report().total
        most = max(most, ended.hits + ended.misses - before.hits - before.misses)
    await task
    return most


async def test_a_long_run_of_hits_gives_way():
    lm = CachedLm(counting_lm(), InMemoryLmCache())

    async def one_after_another():
        for _ in range(1000):
            await lm.complete(ask())

    assert await most_in_one_turn(lm, one_after_another()) <= 2 * STEPS_PER_TURN
    assert len(lm.inner.requests) == 1


async def test_calls_that_start_together_are_spread_over_turns():
    lm = CachedLm(counting_lm(), InMemoryLmCache())

    def together():
        return asyncio.gather(*(lm.complete(ask(str(number))) for number in range(500)))

    assert await most_in_one_turn(lm, together()) <= 2 * STEPS_PER_TURN // STEPS_PER_MISS
    assert await most_in_one_turn(lm, together()) <= 2 * STEPS_PER_TURN
    assert (len(lm.inner.requests), lm.report().total.hits) == (500, 500)


async def test_calls_cancelled_while_they_wait_hold_up_no_others():
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    calls = [asyncio.create_task(lm.complete(ask(str(number)))) for number in range(200)]
    await asyncio.sleep(0)
    for call in calls[100:150]:
        call.cancel()
    await asyncio.wait(calls)
    assert len(lm.inner.requests) == 150


async def test_the_keys_of_calls_that_start_together_are_spread_over_turns(monkeypatch):
    lm, keyed, draft = CachedLm(counting_lm(), InMemoryLmCache()), [], LmQuestion.draft
    monkeypatch.setattr(LmQuestion, "draft", lambda *given: keyed.append(1) or draft(*given))
    calls = asyncio.gather(*(lm.complete(ask(str(number))) for number in range(500)))
    await asyncio.sleep(0)
    assert len(keyed) <= STEPS_PER_TURN
    await calls
    assert len(keyed) == 500
