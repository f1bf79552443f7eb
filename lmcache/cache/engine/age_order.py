"""The order of calls where there is no record to follow: answers go out as their entries were made.

Workers then reach a request that they share in the order in which they did when it was paid for.
"""

import asyncio
import heapq
import itertools
import threading
import time
import weakref
from collections.abc import Awaitable, Iterable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.report import Report
from lmcache.support.process import LOCK
from lmcache.support.waiting import host, promise, resolved, wait

_QUIET_TURNS = 8
_READ_SECONDS = 0.001
_LONGEST_HOLD_SECONDS = 1.0
_SERIES_REMEMBERED = 20_000

last_hit: ContextVar[datetime | None] = ContextVar("lmcache_last_hit", default=None)
"""When the entry was made that this task or thread was last served."""


class AgeOrder:
    """Orders the hits of an asyncio loop, and marks the repeats that it could not keep in order."""

    replay = None

    def __init__(self) -> None:
        self._reading: set[int] = set()  # The ids of the events that may yet be hits.
        self._queues: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue]
        self._queues = weakref.WeakKeyDictionary()
        self._last_asker: dict[str, tuple[object, datetime | None]] = {}
        self._threads: set[int] = set()
        # For each live answer that has not gone: when the one before it has, and when it has.
        self._in_line: dict[int, tuple[Future[None], Future[None]]] = {}
        self._last_in_line: Future[None] = resolved(None)

    def preferred(self, event: CallEvent, series: str) -> Iterable[int]:
        return ()

    def replayed_repeat(self, event: CallEvent, series: str) -> int | None:
        return None

    def asked(self, event: CallEvent) -> None:
        if event.key is None or event.is_nested:
            return
        self._reading.add(id(event))
        if len(self._threads) < 2:
            self._threads.add(threading.get_ident())
        if series := event.series:
            task = asyncio.current_task() if host() == "asyncio" else None
            asker, after = id(task), last_hit.get()
            with LOCK:
                if len(self._last_asker) >= _SERIES_REMEMBERED:
                    self._last_asker.clear()
                earlier, earlier_after = self._last_asker.get(series, (asker, None))
                self._last_asker[series] = asker, after
            overtakes = bool(after and earlier_after and after < earlier_after and asker != earlier)
            is_held = task is not None and len(self._threads) == 1
            is_alone = task is None and host() == "blocking" and len(self._threads) == 1
            event.may_be_swapped = event.repeat > 0 and (overtakes or not (is_held or is_alone))

    async def going_live(self, event: CallEvent, replaces: bool) -> None:
        self._reading.discard(id(event))

    def made(self, event: CallEvent) -> None:
        with LOCK:
            if not event.is_nested and id(event) not in self._in_line:
                ahead, self._last_in_line = self._last_in_line, promise()
                self._in_line[id(event)] = ahead, self._last_in_line

    async def _after_older_answers(self, event: CallEvent, ahead: Future[None]) -> None:
        """Writes end in any order."""
        await wait(ahead, _LONGEST_HOLD_SECONDS)
        self.ended(event)

    def left(self, event: CallEvent) -> None:
        pass

    def ended(self, event: CallEvent) -> None:
        self._reading.discard(id(event))
        if self._in_line and (place := self._in_line.pop(id(event), None)):
            place[1].set_result(None)

    def annotated(self, report: Report) -> Report:
        remedy = (
            "to keep concurrent workers' repeats apart, give each worker its own scope(sample=N), "
            "or use a Runtime or capture on a store that is kept, which follows the run before"
        )
        return replace(report, notes=(remedy,)) if report.total.may_be_swapped else report

    def turn(self, event: CallEvent, hit: LmCacheEntry | None) -> Awaitable[None] | None:
        self._reading.discard(id(event))
        if hit is None and (place := self._in_line.get(id(event))):
            return self._after_older_answers(event, place[0])
        if hit is None or event.is_nested or host() != "asyncio":
            return None
        loop = asyncio.get_running_loop()
        queue = self._queues.get(loop) or self._queues.setdefault(loop, _Queue(self._reading))
        return None if queue.is_needless() else queue.hold(hit.created_at, loop)


class _Queue:
    """Lets the oldest hit go once the last one's task has asked again, or the loop is quiet."""

    def __init__(self, reading: set[int]) -> None:
        self._reading = reading
        self._held: list[tuple[datetime, int, asyncio.Future[None]]] = []
        self._numbers = itertools.count()
        self._quiet = self._unchecked = 0
        self._is_acting = False  # Whether the task that went last has yet to come back.
        self._deadline = 0.0

    def is_needless(self) -> bool:
        """With one task there is nothing to order. Counting many is slow, so that is rare."""
        if self._held or self._unchecked > 0:
            self._unchecked -= 1
            return False
        self._unchecked = len(asyncio.all_tasks()) - 1
        return self._unchecked <= 0

    def hold(self, made: datetime, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        if not self._held:
            self._deadline = time.monotonic() + _LONGEST_HOLD_SECONDS
            loop.call_soon(self._turn, loop)
        self._quiet = _QUIET_TURNS if self._is_acting else 0
        self._is_acting = False
        heapq.heappush(self._held, (made, next(self._numbers), waiter := loop.create_future()))
        return waiter

    def _turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._quiet += 1
        is_late = time.monotonic() > self._deadline  # So that no hit is passed over for ever.
        if is_late:
            self._reading.clear()
        if self._reading and self._quiet > _QUIET_TURNS:
            loop.call_later(_READ_SECONDS, self._turn, loop)
            return
        while self._held and (is_late or self._quiet > _QUIET_TURNS):
            if not (waiter := heapq.heappop(self._held)[2]).done():
                waiter.set_result(None)
                self._quiet, self._is_acting = 0, True
        if self._held:
            loop.call_soon(self._turn, loop)
        else:
            self._is_acting = False
