"""What a live call keeps from others: its flight, its claim in the store, its concurrency slot.

A thread of its own renews the claims, so a caller's busy or blocked loop cannot lose one. It also
lets go for a call that nobody drives any more, such as a stream that was left half read.
"""

import asyncio
import atexit
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress

from lmcache.cache.backend import Backend
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.merging.flights import Flight
from lmcache.cache.merging.limiter import Limiter, Turn
from lmcache.support.process import LOCK, on_fork, process_id
from lmcache.support.tasks import background_loop, start_on
from lmcache.support.waiting import blocked_loops, result_of

LEASE_SECONDS = 8.0
RENEW_SECONDS = 2.0
IDLE_SECONDS = 5.0
TICK_SECONDS = 0.5
_PARTING_SECONDS = 1.0  # What a cancellation or the exit waits, to leave no claim behind.
_POLLS_PER_SECOND = 1000  # For all of a process's waiting calls together.


class Hold:
    def __init__(self) -> None:
        self.flight: Flight | None = None
        self.claimed: tuple[Backend, LmCacheKey] | None = None
        self._slot: tuple[Limiter, Turn] | None = None
        self._loop = asyncio.get_running_loop()
        self._owner = process_id()
        self._is_parked = False
        self._active_at = time.monotonic()
        self._renewal: asyncio.Task[bool] | None = None

    def lead(self, flight: Flight) -> None:
        self.flight = flight
        _keeper.watch(self)

    async def claim(self, store: Backend, key: LmCacheKey) -> bool:
        flight = self.flight
        if flight is None:  # It was let go while it waited: a claim now would not be renewed.
            return True
        # Noted first: if this is cancelled the claim may still be made, and must be released.
        self.claimed = (store, key)
        claiming = asyncio.ensure_future(result_of(store.claim(key, self._owner, LEASE_SECONDS)))
        try:
            flight.is_claimed = await asyncio.shield(claiming)
        except asyncio.CancelledError:
            with suppress(Exception):  # Or the release could overtake it, and leave it standing.
                await asyncio.wait_for(claiming, _PARTING_SECONDS)
            raise
        except Exception:
            self.claimed = None
            raise
        if not flight.is_claimed:
            self.claimed = None
        return flight.is_claimed

    async def wait_to_ask_again(self, seconds: float) -> None:
        _keeper.waiting.add(self)
        try:
            await asyncio.sleep(max(seconds, len(_keeper.waiting) / _POLLS_PER_SECOND))
        finally:
            _keeper.waiting.discard(self)

    def claim_has_ended(self) -> None:
        if self._renewal is None:  # Else a renewal may bring it back, so it is still released.
            self.claimed = None

    async def take_slot(self, limiter: Limiter) -> None:
        while self._slot is None:  # Again, if it was let go while its loop stood still.
            turn = limiter.join()
            self._slot = (limiter, turn)
            _keeper.watch(self)
            if not turn.done():
                await asyncio.wrap_future(turn)

    def give_slot_back(self) -> None:
        with LOCK:
            slot, self._slot = self._slot, None
        if slot:
            limiter, turn = slot
            limiter.leave(turn)

    def park(self, is_parked: bool) -> None:
        """A stream is parked from handing over an event until it is asked for the next."""
        self._is_parked = is_parked
        self._active_at = time.monotonic()

    def let_go(self) -> None:
        """Safe to call from any thread, and more than once."""
        with LOCK:
            flight, claimed = self.flight, self.claimed
            self.flight = self.claimed = None
            _keeper.holds.discard(self)
        if self._owner != process_id():  # A forked child does not end what its parent holds.
            return
        self.give_slot_back()
        if flight and claimed:
            _keeper.release(self, flight, *claimed)
        elif flight:
            flight.land()

    async def release(self, flight: Flight, store: Backend, key: LmCacheKey) -> None:
        # The flight lands last, or this could end the claim of the leader that comes next.
        try:
            with suppress(Exception):  # A claim that stays runs out by itself.
                async with asyncio.timeout(LEASE_SECONDS):
                    if self._renewal:
                        await asyncio.wait([self._renewal])
                    await result_of(store.release(key, self._owner))
        finally:
            flight.land()

    def let_go_if_abandoned(self, now: float) -> None:
        if not (self._is_parked or self._loop in blocked_loops or not self._loop.is_running()):
            self._active_at = now
        if now - self._active_at >= IDLE_SECONDS or self._loop.is_closed():
            self.let_go()


class _Keeper:
    def __init__(self) -> None:
        self._reset()
        on_fork(in_child=self._reset)

    def _reset(self) -> None:
        self.holds: set[Hold] = set()
        self.waiting: set[Hold] = set()
        self._releases: set[Future[None]] = set()
        self._renewals: dict[int, asyncio.Task[None]] = {}  # By the id of the store.
        self._renewed_at = 0.0
        self._is_ticking = False

    def watch(self, hold: Hold) -> None:
        with LOCK:
            self.holds.add(hold)
            if not self._is_ticking:
                start_on(background_loop(), self._start_ticking())
                self._is_ticking = True
                # Registered again so that it runs before the stores close, which were opened first.
                atexit.unregister(self._let_all_go)
                atexit.register(self._let_all_go)

    def release(self, hold: Hold, flight: Flight, store: Backend, key: LmCacheKey) -> None:
        release = start_on(background_loop(), hold.release(flight, store, key)).done
        self._releases.add(release)
        release.add_done_callback(self._releases.discard)

    async def _start_ticking(self) -> None:
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        # A timer and not a loop in a task, which a forked child or the exit would find pending.
        now = time.monotonic()
        with LOCK:
            holds = list(self.holds)
            self._is_ticking = bool(holds)
        if not holds:
            return
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        for hold in holds:
            hold.let_go_if_abandoned(now)
        if now - self._renewed_at >= RENEW_SECONDS:
            self._renewed_at = now
            self._start_renewals()

    def _start_renewals(self) -> None:
        by_store: dict[int, dict[Hold, tuple[Backend, LmCacheKey]]] = defaultdict(dict)
        for hold in list(self.holds):
            if claimed := hold.claimed:
                by_store[id(claimed[0])][hold] = claimed
        for store_id, claims in by_store.items():
            if store_id not in self._renewals:
                self._renewals[store_id] = asyncio.create_task(self._renew(claims))

    async def _renew(self, claims: dict[Hold, tuple[Backend, LmCacheKey]]) -> None:
        store, _ = next(iter(claims.values()))
        with suppress(Exception):  # The next renewal tries again.
            keys = [key for _, key in claims.values()]
            await result_of(store.renew(keys, process_id(), LEASE_SECONDS))
        del self._renewals[id(store)]

    def _let_all_go(self) -> None:
        """So that the next run need not wait for this one's claims to run out."""
        for hold in list(self.holds):
            hold.let_go()
        wait(list(self._releases), _PARTING_SECONDS)


_keeper = _Keeper()
