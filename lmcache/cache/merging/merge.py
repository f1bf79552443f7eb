"""Waiting for an identical call, in this process or another, or else becoming the one that pays."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.merging.lease import LONGEST_CALL_SECONDS, RETRY_SHARE, Lease
from lmcache.cache.merging.limiter import Limiter
from lmcache.support.process import on_fork
from lmcache.support.waiting import sleep

# Callers take over from a failed leader one at a time. After this many they stop queueing, or a
# provider that is down would keep the last of them waiting for every other's timeout.
_FAILED_LEADERS = 3
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.01, 0.25
_POLLS_PER_SECOND = 1000  # For all of a process's waiting calls together.

_polling: set[Lease] = set()
on_fork(in_child=_polling.clear)


@dataclass
class Merge:
    """One call's wait. `read` gives the stored entry if it is usable, as `is_usable` judges."""

    lease: Lease
    outer: Sequence[Lease]
    limiter: Limiter | None
    budget: object
    timeout: float | None
    patience: float | None  # How long the caller waits in all, if that is known.
    read: Callable[[], Awaitable[LmCacheEntry | None]]
    is_usable: Callable[[LmCacheEntry], bool]
    on_fault: Callable[[Exception], None]
    store_is_down: Callable[[], bool]

    def __post_init__(self) -> None:
        seconds = self.timeout
        # Two processes that nest the same two stores in opposite order would wait for each other.
        if seconds is None and any(each.is_claimed for each in self.outer):
            seconds = LONGEST_CALL_SECONDS
        self._give_up_at = None if seconds is None else time.monotonic() + seconds

    async def entry(self) -> LmCacheEntry | None:
        """An identical call's answer. None means that this call goes live."""
        failed_leaders = 0
        while failed_leaders < _FAILED_LEADERS:
            leader, flight = self.lease.lead()
            if leader is self.lease:
                flight.entry = await self._claim()
                return flight.entry
            if leader.waits_for_this_caller():
                leader.end()
            elif leader.grace_ends_at:
                await self._wait_as_a_retry(leader, leader.grace_ends_at)
            leading = [each.flight for each in self.outer if each.flight]
            if not await flight.follow(leading, self._time_left()):
                return None
            if flight.entry and self.is_usable(flight.entry):
                return flight.entry
            # Another's budget says nothing about this call, but its own will refuse it too.
            shares_refusal = self.budget is not None and flight.refused_by is self.budget
            failed_leaders += flight.has_failed or shares_refusal
        return await self.read()

    async def _wait_as_a_retry(self, leader: Lease, grace_ends_at: float) -> None:
        """The leader's caller has left, perhaps because it hangs. Its answer must come soon."""
        seconds = grace_ends_at - time.monotonic()
        if self.patience is not None:
            seconds = min(seconds, RETRY_SHARE * self.patience)
        try:
            if flight := leader.flight:
                await flight.follow([], max(seconds, 0))
        finally:  # Also if this retry is given up in its turn: the next must not wait.
            leader.stand_down()

    async def _claim(self) -> LmCacheEntry | None:
        """Waits until this process may pay, or another has stored the answer."""
        lease, pause = self.lease, FIRST_POLL_SECONDS
        while not self.store_is_down():
            # The slot comes first: calls that only queue here are left for other processes to take.
            if self.limiter:
                await lease.take_slot(self.limiter.join)
            try:
                is_ours = await lease.claim()
            except Exception as error:
                self.on_fault(error)
                break
            if is_ours:
                return await self.read()
            if self._time_left() == 0:
                break
            lease.give_slot_back()
            _polling.add(lease)
            try:
                await sleep(max(pause, len(_polling) / _POLLS_PER_SECOND))
            finally:
                _polling.discard(lease)
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)
            if entry := await self.read():  # First, so that an answer needs no slot or claim.
                return entry
        return None

    def _time_left(self) -> float | None:
        return None if self._give_up_at is None else max(self._give_up_at - time.monotonic(), 0)
