"""Daemon threads for the stores' blocking work, shared by all of them."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from lmcache.cache.process import LOCK, on_fork, owner

T = TypeVar("T")

_IDLE_SECONDS = 2.0
_DELIVERIES_PER_TURN = 8  # Each wakes a call, which then has work to do on the loop.


class _Pool:
    """Unlike the standard executor's, its threads end when idle and never delay exit."""

    def __init__(self) -> None:
        self._reset()
        on_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._work: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = 0

    def run(self, work: Callable[[], None]) -> None:
        with LOCK:
            has_thread = self._idle > 0
            self._idle -= has_thread
        if not has_thread:
            try:
                threading.Thread(target=self._serve, name="lmcache-store", daemon=True).start()
            except RuntimeError:  # The interpreter is exiting, and starts no more threads.
                work()
                return
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with LOCK:
                    if self._idle:
                        self._idle -= 1
                        return
            else:
                with LOCK:
                    self._idle += 1


_pool = _Pool()


class _Done(NamedTuple):
    future: asyncio.Future[Any]
    settle: Callable[[Any], None]
    outcome: object


class Lane:
    """Runs jobs in order of arrival, at most `width` at a time."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._reset()

    def _reset(self) -> None:
        self._owner = owner()
        self._jobs: deque[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._running = 0
        self._batch: list[_Done] = []

    async def run(self, job: Callable[..., T], *arguments: object) -> T:
        """The job runs to its end even if the caller is cancelled: it may hold a paid answer."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with LOCK:
            if self._owner != owner():  # The jobs are those of the process that forked this one.
                self._reset()
            self._jobs.append((future, job, arguments))
            has_room = self._running < self._width
            self._running += has_room
        if has_room:
            _pool.run(self._drain)
        return await future

    def _drain(self) -> None:
        while True:
            with LOCK:
                if not self._jobs:
                    self._running -= 1
                    return
                future, job, arguments = self._jobs.popleft()
            try:
                self._hand_over(_Done(future, future.set_result, job(*arguments)))
            except BaseException as error:
                self._hand_over(_Done(future, future.set_exception, error))

    def _hand_over(self, done: _Done) -> None:
        """In batches: a loop that is woken for every job does nothing else while they come."""
        loop = done.future.get_loop()
        with LOCK:
            if self._batch and self._batch[0].future.get_loop() is loop:
                self._batch.append(done)
                return
            batch = self._batch = [done]
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_deliver, batch)


def _deliver(batch: list[_Done]) -> None:
    with LOCK:
        taken, batch[:] = batch[:_DELIVERIES_PER_TURN], batch[_DELIVERIES_PER_TURN:]
        if batch:
            asyncio.get_running_loop().call_soon(_deliver, batch)
    for future, settle, outcome in taken:
        if not future.cancelled():
            settle(outcome)
