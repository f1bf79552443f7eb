"""Identical calls in one process: the first leads a flight, and the others wait for it to land."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future

from lmcache.cache.entry import LmCacheEntry
from lmcache.support.process import LOCK, on_fork
from lmcache.support.waiting import blocked_loops

_flights: dict[Hashable, "Flight"] = {}
on_fork(in_child=_flights.clear)


class Flight:
    """`give_up` makes the leader let go, for when it can never finish while a follower waits."""

    def __init__(self, place: Hashable, give_up: Callable[[], None]) -> None:
        self.place = place
        self.entry: LmCacheEntry | None = None
        self.failed = False
        self.refused_by: object = None  # The budget, if it did not admit the leader.
        self.is_claimed = False  # In the store, where other processes see it.
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._waits_for: list[Flight] = []
        self._landed: Future[None] = Future()
        self._landed.set_running_or_notify_cancel()  # So that no follower can cancel it.

    def take_off(self) -> "Flight":
        """The flight to this place: this one, unless another is under way."""
        with LOCK:
            return _flights.setdefault(self.place, self)

    def land(self) -> None:
        with LOCK:
            if _flights.get(self.place) is not self:
                return
            del _flights[self.place]
        self._landed.set_result(None)

    async def landing(self) -> None:
        if not self._landed.done():
            await asyncio.wrap_future(self._landed)

    async def follow(self, leading: Sequence["Flight"]) -> bool:
        """Waits for the landing, unless this flight depends on one that the caller is `leading`."""
        with LOCK:
            if leading and self._depends_on(leading):
                return False
            for outer in leading:
                outer._waits_for.append(self)
        try:
            if (
                self._task is asyncio.current_task()
                or self._loop in blocked_loops
                or self._loop.is_closed()
            ):
                self._give_up()
            await self.landing()
            return True
        finally:
            with LOCK:
                for outer in leading:
                    outer._waits_for.remove(self)

    def _depends_on(self, flights: Sequence["Flight"]) -> bool:
        return self in flights or any(each._depends_on(flights) for each in self._waits_for)
