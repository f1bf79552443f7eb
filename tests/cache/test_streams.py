import asyncio
from contextlib import aclosing

import pytest

from lmcache import (
    CachedLm,
    FunctionLm,
    InMemoryLmCache,
    LmProviderError,
    LmResponse,
    Message,
    Opaque,
    Reasoning,
    StreamEvent,
    ToolCall,
)
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask, keys_of

RICH = LmResponse(
    assistant=Message.assistant(
        Reasoning(text="Let me look."),
        Opaque(provider="p", data={"signature": "abc"}),
        "Looking it up.",
        ToolCall(id="a", name="search", arguments='{"q": 1}'),
        ToolCall(id="b", name="clock"),
    ),
    extra={"unknown": [1.5]},
)


class Interrupted(ScriptedLm):
    """Streams one word, waits for `go_on`, and then does as `ending` says."""

    def __init__(self, ending="finish"):
        super().__init__(lambda request: "one two")
        self.go_on, self.ending, self.closed = asyncio.Event(), ending, 0

    async def stream(self, request):
        try:
            yield StreamEvent(text="one")
            await self.go_on.wait()
            if self.ending == "fail":
                raise LmProviderError("overloaded")
            if self.ending == "finish":
                yield StreamEvent(text=" two")
                yield StreamEvent(metered=await self.complete(request))
        finally:
            self.closed += 1


async def read(lm):
    return [event async for event in lm.stream(ask())]


def joined(events):
    calls = [event.tool_call for event in events if event.tool_call]
    text, reasoning = ("".join(getattr(e, name) for e in events) for name in ("text", "reasoning"))
    return text, reasoning, [(c.index, c.id, c.name, c.arguments) for c in calls]


async def test_live_deltas_arrive_before_the_answer_is_finished(store):
    inner = Interrupted()
    async with asyncio.timeout(PATIENCE):
        events = CachedLm(inner, store).stream(ask())
        assert (await anext(events)).text == "one"
        inner.go_on.set()
        assert [event async for event in events][-1].metered.value.text == "one two"


async def test_the_answer_is_stored_before_the_last_event_is_handed_over(store):
    async for event in CachedLm(ScriptedLm(["one two"]), store).stream(ask()):
        assert len(await keys_of(store)) == bool(event.metered)


async def test_a_hit_replays_text_reasoning_tool_calls_and_unknown_fields(store):
    lm = CachedLm(ScriptedLm([RICH]), store)
    live, hit = await read(lm), await read(lm)
    calls = [(0, "a", "search", '{"q": 1}'), (1, "b", "clock", "{}")]
    assert joined(hit) == joined(live) == ("Looking it up.", "Let me look.", calls)
    assert (hit[-1].metered.value, hit[-1].metered.cache.status) == (RICH, "hit")
    assert [event for event in live + hit if event.metered] == [live[-1], hit[-1]]


async def test_a_provider_that_cannot_stream_still_works():
    async def answer(request):
        return RICH

    lm = CachedLm(FunctionLm(answer, fingerprint="f"), InMemoryLmCache())
    live, hit = await read(lm), await read(lm)
    assert joined(live) == joined(hit) and joined(live)[0] == "Looking it up."
    assert [events[-1].metered.cache.status for events in (live, hit)] == ["miss", "hit"]


@pytest.mark.parametrize(("ending", "error"), [("fail", "overloaded"), ("stop", "ended before")])
async def test_a_stream_that_ends_early_is_an_error_and_stores_nothing(store, ending, error):
    inner = Interrupted(ending)
    inner.go_on.set()
    with pytest.raises(LmProviderError, match=error):
        await read(CachedLm(inner, store))
    assert await keys_of(store) == []


async def test_a_stream_that_is_left_stores_nothing_and_closes_the_providers(store):
    inner = Interrupted()
    async with aclosing(CachedLm(inner, store).stream(ask())) as events:
        await anext(events)
    assert inner.closed == 1 and await keys_of(store) == []


async def test_a_cancelled_stream_stores_nothing(store):
    inner, began = Interrupted(), asyncio.Event()

    async def reader():
        async for _ in CachedLm(inner, store).stream(ask()):
            began.set()

    task = asyncio.create_task(reader())
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert inner.closed == 1 and await keys_of(store) == []


async def test_a_stream_left_unclosed_does_not_block_the_same_call(monkeypatch):
    monkeypatch.setattr("lmcache.cache.merging.lease.IDLE_SECONDS", 0.05)
    lm = CachedLm(Interrupted(), InMemoryLmCache())
    events = lm.stream(ask())
    await anext(events)
    assert (await asyncio.wait_for(lm.complete(ask()), PATIENCE)).value.text == "one two"
    await events.aclose()
