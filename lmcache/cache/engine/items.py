"""A request with many items, each of which is cached alone. Those that are missing go as one.

Each item is a call, with its own key, lease, entry and event. The request that is sent for the
missing ones is admitted, billed and seen through like any other, and then ends their calls.
"""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lmcache.cache.engine import reading, writing
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.question import Reply, Route
from lmcache.cache.entry import Answer, LmCacheEntry
from lmcache.cache.errors import CacheMissError
from lmcache.cache.merging.lease import Lease
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, READS
from lmcache.lm.cost import Cost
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


class ItemCall(Call):
    """One item. `answer` is what the caller is to get, and `cost` what that once cost."""

    times_asked = 1
    times_sent = 0
    found: LmCacheEntry | None = None
    answer: Answer | None = None
    cost = Cost.zero()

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
    """The request for the missing `items`. With none, it is a call like any other."""

    is_looked_up = False
    items: Sequence[ItemCall] = ()

    @cached_property
    def lease(self) -> SharedLease:
        return SharedLease(self.engine.backend, self.event.key)

    def carry(self, items: Sequence[ItemCall]) -> None:
        self.items = items
        peers = [self.lease, *(each.lease for each in items)]
        for each in peers:
            each.peers = peers

    def is_going_out(self) -> None:
        """It may run on another loop than its caller, and outlive that one."""
        for item in self.items:
            item.lease.loop = self.lease.loop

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
                part.item.answer = await writing.store(part.item, part.reply, part)
                self.event.entry = self.event.entry or part.item.event.entry
                self.lease.hear()
                if part.item.event.written_later:  # Each of the others would wait as long.
                    break
                await pacer.take(_STEPS_PER_ITEM)
        finally:
            for part in left:
                writing.store_later(part.item, part.reply, part)

    def _announce(self) -> None:
        if not self.items:
            super()._announce()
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


async def find(items: Sequence[ItemCall], route: Route) -> list[ItemCall]:
    """Finds what is stored or on its way, and returns the other items, with their leases held."""
    policy, is_down = items[0].event.policy, False
    for item in items if policy in READS else ():
        await pacer.take(1)
        item.take(reading.at_hand(item) or (None if is_down else await reading.read(item)))
        is_down |= item.store_is_down
    started = time.monotonic()
    # In the order of their keys, so that no two requests each wait for an item of the other's.
    for item in (
        sorted(items, key=lambda each: each.event.key or "") if policy is READ_WRITE else ()
    ):
        if not item.found:
            await pacer.take(_STEPS_PER_ITEM)
            item.store_is_down = is_down
            left = route.timeout and max(route.timeout - (time.monotonic() - started), 0)
            item.take(await reading.merge(item, route._replace(timeout=left)))
            is_down = item.store_is_down
            if item.found:
                item.lease.end()
    return [item for item in items if not item.found]


async def refuse_offline(missing: Sequence[ItemCall], places: Mapping[ItemCall, int]) -> None:
    """Raises CacheMissError, with the diff of the first, if the items may not be sent."""
    first = missing[0]
    if first.event.policy is CACHE_ONLY:
        miss = await reading.offline_miss(first)
        summary = f"{len(missing):,} of {len(places):,} inputs are not cached"
        for item in missing:
            item.event.error = CacheMissError(
                f"input {places[item]} is not cached", key=item.event.key
            )
        first.event.error = error = CacheMissError(
            f"{summary}, the first at index {places[first]}\n{miss}", key=miss.key
        )
        raise error


def end_found(items: Sequence[ItemCall], *, was_received: bool) -> None:
    """Ends the hits. A request that failed has saved nothing, and one that was sent no call."""
    calls = int(all(item.found for item in items))
    for item in items:
        if item.found:
            event = item.event
            event.status, event.entry, event.was_received = (
                CacheStatus.HIT,
                item.found,
                was_received,
            )
            if was_received:
                event.saved, calls = item.saving(calls), 0
            if event.key and event.policy is READ_WRITE:
                item.engine.backend.count_hit(event.key)
            item.end()


def end_unsent(items: Sequence[ItemCall], error: BaseException) -> None:
    for item in items:
        if not item.found:
            item.event.error = item.event.error or error
            item.lease.end()
            item.end()
