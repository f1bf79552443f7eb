"""Reads that may take longer than a page should, such as a search of a large JSON store."""

import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, TypeVar

from lmcache.support.loop import background_loop
from lmcache.support.tasks import TaskCancelledError, start_on
from lmcache.support.waiting import wait

T = TypeVar("T")

_MOST_READS = 8
_KEPT_PER_SECOND = 60
_LEAST_KEPT_SECONDS = 10  # Longer than a page takes to ask again.


class _Read:
    """Work on the background loop, where it holds up no other page."""

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self.stale_at, self._started = inf, time.monotonic()
        self.task = start_on(background_loop(), work)
        self.task.done.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        now = time.monotonic()
        self.stale_at = now + max((now - self._started) * _KEPT_PER_SECOND, _LEAST_KEPT_SECONDS)


class SlowReads:
    """Gives a read `patience` seconds. One that takes longer goes on, for the page to ask again."""

    def __init__(self, patience: float = 0.4) -> None:
        self._patience = patience
        self._reads: dict[object, _Read] = {}  # The least recently asked for comes first.

    async def get(self, name: object, read: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """The result of `read`, or None if it is still under way.

        A quick read is made afresh each time. A slow one's result serves for a minute for each
        second that it took.
        """
        known = self._reads.pop(name, None)
        if known and known.stale_at < time.monotonic():
            known = None
        current = self._reads[name] = known or _Read(read())
        while len(self._reads) > _MOST_READS:
            self._reads.pop(next(iter(self._reads))).task.cancel()
        done = current.task.done
        if not await wait(done, self._patience) or isinstance(done.exception(), TaskCancelledError):
            return None
        if known is None or done.exception():
            self._reads.pop(name, None)
        result: T = done.result()
        return result

    def close(self) -> None:
        while self._reads:
            self._reads.popitem()[1].task.cancel()
