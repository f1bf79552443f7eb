"""What a live call keeps from others: its flight, its claim, its slot and its share of the budget.

Upkeep renews the claims from a thread, so a caller's busy or blocked loop cannot lose one. It also
ends the lease of a call that nobody drives any more, such as a stream that was left half read.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait

from lmcache.cache.backend import Backend
from lmcache.cache.engine.question import Reservation, Ticket
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.merging.flights import Flight
from lmcache.support import upkeep
from lmcache.support.process import LOCK, on_fork, process_id
from lmcache.support.waiting import current_caller, current_loop, is_stalled, result_of, stops

CLAIM_SECONDS = 8.0
RENEW_SECONDS = 2.0
IDLE_SECONDS = 5.0
UNREAD_SECONDS = 0.1
LONGEST_CALL_SECONDS = 600.0
PARTING_SECONDS = 1.0  # What the exit waits, to leave no claim behind.
# Once its caller has left, a call keeps retries waiting for a share of the time that it was given.
RETRY_SHARE, SHORTEST_GRACE_SECONDS, LONGEST_GRACE_SECONDS = 0.6, 2.0, 60.0


class Lease:
    """All that one call holds. `end` gives it back, from any thread."""

    def __init__(self, backend: Backend, key: LmCacheKey | None) -> None:
        self.backend = backend
        self.key = key
        self.flight: Flight | None = None
        self.is_claimed = False
        self.slot: Ticket | None = None
        self.reservation: Reservation | None = None
        self.loop = current_loop()  # Where the call runs.
        self.is_parked = False  # A stream is parked until its reader asks for the next chunk.
        self.settles: Reservation | None = None  # The last one granted, even if given back since.
        self.sent_at: float | None = None
        self.heard_at = 0.0  # When the provider last sent anything.
        self.is_awaited = True  # Whether the end of its run waits for it.
        self.grace_ends_at: float | None = None  # Set when its caller leaves and it goes on.
        self._caller = current_caller()
        self._process = process_id()
        self._claiming: Future[bool] | None = None
        self._active_at = time.monotonic()

    def lead(self) -> tuple["Lease", Flight]:
        """Returns the call in progress for this key, registering this one if there is none."""
        own = Flight()
        with LOCK:
            leader, flight = _leaders.setdefault((self.backend.store_id, self.key), (self, own))
        if flight is own:
            self.flight = own
            self._watch()
        return leader, flight

    async def claim(self) -> bool:
        """Whether this process may pay."""
        if self.flight is None or self.key is None:  # It ended: a claim would not be renewed.
            return True
        self._claiming = self.backend.claim(self.key, self._process, CLAIM_SECONDS)
        try:
            self.is_claimed = await result_of(self._claiming)
        except Exception:
            self._claiming = None
            raise
        if not self.is_claimed:
            self._claiming = None
        return self.is_claimed

    def may_hold_claim(self) -> bool:
        """A claim runs from when the store grants it, and a busy loop may hear of that late."""
        return self._claiming is not None

    def claim_has_ended(self) -> None:
        self._claiming, self.is_claimed = None, False

    async def take_slot(self, join: Callable[[], Ticket]) -> None:
        while self.slot is None:  # Again, if the lease was ended while its loop stood still.
            slot = self.slot = join()
            self._watch()
            await result_of(slot.turn)

    async def hold(self, reservation: Reservation) -> bool:
        """Whether it was granted, and is still held."""
        self.reservation = self.settles = reservation
        self._watch()
        await result_of(reservation.turn)
        return self.reservation is reservation

    def give_slot_back(self) -> None:
        slot, self.slot = self.slot, None
        if slot:
            slot.give_back()

    def give_reservation_back(self) -> None:
        reservation, self.reservation = self.reservation, None
        if reservation:
            reservation.give_back()

    def hear(self) -> None:
        """The provider has sent something, so the caller's timeout starts again."""
        self.heard_at = time.monotonic()

    def park(self, is_parked: bool) -> None:
        self.is_parked, self._active_at = is_parked, time.monotonic()

    def go_on_alone(self) -> None:
        """Its caller has left, and the request is seen through."""
        now = time.monotonic()
        grace = RETRY_SHARE * (now - (self.sent_at or now))
        self.grace_ends_at = now + min(max(grace, SHORTEST_GRACE_SECONDS), LONGEST_GRACE_SECONDS)
        self.is_parked = False
        if reservation := self.reservation:
            reservation.step_aside(is_paying=True)

    def has_followers(self) -> bool:
        flight = self.flight
        return bool(flight and flight.followers)

    def is_overdue(self) -> bool:
        return self.sent_at is not None and time.monotonic() - self.sent_at > LONGEST_CALL_SECONDS

    def stands_still(self) -> bool:
        """Whether its loop is stopped, or it is a stream that nobody is reading just now."""
        is_unread = self.is_parked and time.monotonic() - self._active_at > UNREAD_SECONDS
        return is_unread or is_stalled(self.loop)

    def loop_has_closed(self) -> bool:
        return self.loop is not None and self.loop.is_closed()

    def waits_for_this_caller(self) -> bool:
        """Whether it could never finish while the running code waits for it."""
        return (self.is_parked and self._caller == current_caller()) or stops(self.loop)

    def end(self) -> None:
        self.stand_down()
        if self._process == process_id():
            self.give_reservation_back()

    def stand_down(self) -> None:
        """Lets identical calls go live. A request that is still out keeps its reservation."""
        with LOCK:
            flight, claiming = self.flight, self._claiming
            self.flight = self._claiming = None
            self.is_claimed = False
            _leases.discard(self)
        if self._process != process_id():  # A forked child does not end what its parent holds.
            return
        self.give_slot_back()
        if flight and claiming:
            _parting.add(flight.landed)
            flight.landed.add_done_callback(_parting.discard)
            # In this order, or the release could overtake the claim, or end the next leader's.
            claiming.add_done_callback(lambda _: self._release(flight))
        elif flight:
            self._land(flight)

    def _release(self, flight: Flight) -> None:
        assert self.key
        # If this fails, the claim runs out by itself.
        releasing = self.backend.release(self.key, self._process)
        releasing.add_done_callback(lambda _: self._land(flight))

    def _land(self, flight: Flight) -> None:
        with LOCK:
            del _leaders[self.backend.store_id, self.key]
        flight.landed.set_result(None)

    def _watch(self) -> None:
        with LOCK:
            _leases.add(self)
        upkeep.start(_keep_leases)

    def end_if_abandoned(self, now: float) -> None:
        if not (self.is_parked or is_stalled(self.loop)):
            self._active_at = now
        if now - self._active_at >= IDLE_SECONDS or self.loop_has_closed():
            self.end()
        elif self.grace_ends_at and now >= self.grace_ends_at:
            if not self.has_followers():
                self.stand_down()
        elif self.is_overdue() and (held := self.reservation):
            held.step_aside(is_paying=False)  # It may be waiting for a call that waits for this.


def _keep_leases() -> bool:
    now = time.monotonic()
    with LOCK:
        leases = list(_leases)
    claimed: dict[Hashable, list[Lease]] = defaultdict(list)
    for lease in leases:
        lease.end_if_abandoned(now)
        if lease.may_hold_claim():
            claimed[lease.backend.store_id].append(lease)
    for store_id in _renewals.keys() - claimed.keys():
        del _renewals[store_id]
    for store_id, held in claimed.items():
        last_at, last = _renewals.setdefault(store_id, (now, None))
        if now - last_at >= RENEW_SECONDS and (last is None or last.done()):
            keys = [lease.key for lease in held if lease.key]
            _renewals[store_id] = now, held[0].backend.renew(keys, process_id(), CLAIM_SECONDS)
    return bool(leases)


def end_all_leases() -> None:
    """So that the next run need not wait for this one's claims to run out."""
    for lease in list(_leases):
        lease.end()
    wait(list(_parting), PARTING_SECONDS)


_leases: set[Lease] = set()
_leaders: dict[tuple[Hashable, LmCacheKey | None], tuple[Lease, Flight]] = {}
_parting: set[Future[None]] = set()
_renewals: dict[Hashable, tuple[float, Future[None] | None]] = {}
for _table in (_leases, _leaders, _parting, _renewals):
    on_fork(in_child=_table.clear)
