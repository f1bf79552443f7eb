"""A request with many items, each of which is cached alone. Those that are missing go as one.

Each item is a call, with its own key, lease, entry and event. The request that is sent for the
missing ones is admitted, billed and seen through like any other, and then ends their calls.
The first item stands for them all in a run's order.
"""

from collections import deque
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

from lmcache.cache.engine import writing
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.question import Question, Reply
from lmcache.cache.entry import Answer, LmCacheEntry
from lmcache.cache.merging.lease import Lease
from lmcache.lm.cost import Cost
from lmcache.support.memo import cached_property
from lmcache.support.waiting import pacer

_STEPS_PER_ITEM = 4


class SharedLease(Lease):
    """One of the leases that wait on a single request. A retry that gives up on one has on all."""

    peers: Sequence["SharedLease"] = ()

    def go_on_alone(self) -> None:
        super().go_on_alone()
        for each in self.peers:
            each.grace_ends_at = self.grace_ends_at

    def has_followers(self) -> bool:
        return any(map(Lease.has_followers, self.peers))

    def stand_down(self) -> None:
        for each in self.peers or [self]:
            each.peers = ()
            Lease.stand_down(each)


class WholeCall(Call):
    """A request that may have items. It arrives only if it turns out to be cached whole."""

    arrives_at_once = False


class ItemCall(Call):
    """One item. `answer` is what the caller is to get, and `cost` what that once cost."""

    arrives_at_once = False
    times_asked = 1
    times_sent = 0
    found: LmCacheEntry | None = None
    answer: Answer | None = None
    cost = Cost.zero()

    def __init__(self, whole: Call, question: Question, place: int) -> None:
        """`place` is where the request first has it."""
        super().__init__(whole.engine, question, whole.event.policy, whole.context)
        self.place = place
        self.event.is_nested |= place > 0
        self.arrive()

    @cached_property
    def lease(self) -> SharedLease:
        return SharedLease(self.engine.backend, self.event.key)

    def take(self, entry: LmCacheEntry | None) -> None:
        if entry:
            self.found, self.answer, self.cost = entry, entry.response, entry.cost

    def saving(self, calls: int) -> Cost:
        """What the provider would have charged for the times that it was not sent."""
        times, cost = self.times_asked - self.times_sent, self.cost
        if not times:
            return Cost.zero()
        if times == 1 and cost.llm_calls == calls:
            return cost
        return Cost(
            llm_calls=calls,
            input_tokens=cost.input_tokens * times,
            output_tokens=cost.output_tokens * times,
            seconds=cost.seconds * times,
            usd=cost.usd and cost.usd * times,
        )


class Part(NamedTuple):
    """What a reply has for one item that was sent, and that item's share of the bill."""

    item: ItemCall
    reply: Reply
    paid: Cost
    saved: Cost = Cost.zero()


class RequestCall(Call):
    """The request for those of `items` that are missing."""

    arrives_at_once = is_looked_up = False

    def __init__(self, question: Question, items: Sequence[ItemCall]) -> None:
        self._first = first = items[0]
        super().__init__(first.engine, question, first.event.policy, first.context)
        self.items = [item for item in items if not item.found]
        self.is_cached_whole = False
        peers = [self.lease, *(each.lease for each in self.items)]
        for each in peers:
            each.peers = peers

    @cached_property
    def lease(self) -> SharedLease:
        return SharedLease(self.engine.backend, self.event.key)

    def turn(self, hit: LmCacheEntry | None = None) -> Awaitable[None] | None:
        return self._first.turn()

    def cache_whole(self) -> None:
        """Its reply cannot be taken apart, and so is its own answer."""
        self.is_cached_whole = True
        self.arrive()

    def is_going_out(self) -> None:
        """It may run on another loop than its caller, and outlive that one."""
        for item in self.items:
            item.lease.loop, item.lease.sent_at = self.lease.loop, self.lease.sent_at

    async def store(self, parts: Sequence[Part]) -> None:
        """Stores each missing item's answer. What the store cannot take now is kept for it."""
        own: dict[ItemCall, Part] = {}
        for part in parts:
            part.item.times_sent += 1
            if not part.item.found:
                own.setdefault(part.item, part)
        for item, part in own.items():
            item.answer, item.cost = part.reply.answer, part.paid
        left = deque(own.values())
        try:
            while left:
                part = left.popleft()
                part.item.event.was_received = self.event.was_received
                part.item.answer = await writing.store(part.item, part.reply, part)
                self.event.entry = self.event.entry or part.item.event.entry
                if part.item.event.written_later:  # Each of the others would wait as long.
                    break
                await pacer.take(_STEPS_PER_ITEM)
        finally:
            for part in left:
                writing.store_later(part.item, part.reply, part)

    def _announce(self) -> None:
        if self.is_cached_whole:
            super()._announce()
            for item in self.items:
                item.event.reason = "its batch is cached whole"
                item.end()
            return
        sent, (first, *others) = self.event, self.items
        for item in others:
            item.event.spent = item.cost
        # The rest of the bill is for a failure, or for inputs that could not be left out.
        first.event.spent = _less(sent.spent, sum((each.cost for each in others), Cost.zero()))
        for item in self.items:
            event = item.event
            event.was_received = sent.was_received
            if event.entry is None:
                event.error, event.was_lost = sent.error, sent.was_lost
            if sent.was_received and not sent.error:
                event.saved = item.saving(calls=0)
            item.lease.end()
            item.end()


def _less(whole: Cost, part: Cost) -> Cost:
    return Cost(
        llm_calls=whole.llm_calls - part.llm_calls,
        input_tokens=whole.input_tokens - part.input_tokens,
        output_tokens=whole.output_tokens - part.output_tokens,
        seconds=max(whole.seconds - part.seconds, 0),
        usd=whole.usd and whole.usd - (part.usd or 0),
    )
