"""Identical calls in one process: the first leads a flight, and the others wait for it to land."""

from collections.abc import Sequence
from concurrent.futures import Future

from lmcache.cache.entry import LmCacheEntry
from lmcache.support.process import LOCK
from lmcache.support.waiting import promise, wait


class Flight:
    """The call in progress for one key of one store, as those who wait for it see it."""

    def __init__(self) -> None:
        self.entry: LmCacheEntry | None = None
        self.has_failed = False
        self.refused_by: object = None  # The budget, if it did not admit the leader.
        self.followers = 0
        self.landed: Future[None] = promise()
        self._waits_for: list[Flight] = []

    async def follow(self, leading: Sequence["Flight"], seconds: float | None) -> bool:
        """Whether it landed in time. It is not waited for if it needs one that the caller leads."""
        with LOCK:
            if self._depends_on(leading):
                return False
            self.followers += 1
            for outer in leading:
                outer._waits_for.append(self)
        try:
            return await wait(self.landed, seconds)
        finally:
            with LOCK:
                self.followers -= 1
                for outer in leading:
                    outer._waits_for.remove(self)

    def _depends_on(self, flights: Sequence["Flight"]) -> bool:
        return self in flights or any(each._depends_on(flights) for each in self._waits_for)
