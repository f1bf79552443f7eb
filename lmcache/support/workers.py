"""Blocking work in the background, on daemon threads that end when idle and never delay exit."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from lmcache.support.process import LOCK, on_fork, process_id
from lmcache.support.waiting import promise, result_of

T = TypeVar("T")

_IDLE_SECONDS = 2.0
_TURN_SECONDS = 0.001


class _Pool:
    """Each thread sleeps on a lock of its own.

    A shared `SimpleQueue` would leak threads: its `get` can wait for ever if another thread takes
    the item just as the timeout ends.
    """

    def __init__(self) -> None:
        self._reset()
        on_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._work: deque[Callable[[], None]] = deque()
        self._idle: dict[threading.Lock, None] = {}  # The last to finish is the first to be woken.

    def start(self, work: Callable[[], None]) -> bool:
        """False if the interpreter is exiting, and starts no more threads."""
        with LOCK:
            alarm = self._idle.popitem()[0] if self._idle else None
        if alarm is None:
            (alarm := threading.Lock()).acquire()
            try:
                threading.Thread(
                    target=self._serve, args=[alarm], name="lmcache-worker", daemon=True
                ).start()
            except RuntimeError:
                return False
        self._work.append(work)
        alarm.release()
        return True

    def _serve(self, alarm: threading.Lock) -> None:
        while True:
            if alarm.acquire(timeout=_IDLE_SECONDS):
                self._work.popleft()()
                with LOCK:
                    self._idle[alarm] = None
            else:
                with LOCK:
                    if alarm in self._idle:  # If not, its work is on the way.
                        del self._idle[alarm]
                        return


start_thread = _Pool().start


def in_thread(job: Callable[..., T], *arguments: object) -> Future[T]:
    """Starts `job` at once, on a thread of its own if one can be had."""
    future: Future[T] = promise()
    work = partial(_settle, future, job, arguments)
    if not start_thread(work):
        work()
    return future


def _settle(future: Future[T], job: Callable[..., T], arguments: tuple[object, ...]) -> None:
    try:
        result = job(*arguments)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """For a worker's long loop. Other threads would each wait 5 ms for the interpreter lock."""
    until = time.perf_counter() + _TURN_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > until:
            time.sleep(0)
            until = time.perf_counter() + _TURN_SECONDS


class WorkerQueue:
    """Runs jobs in order of arrival, at most `width` at a time. No job can be cancelled."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._reset()

    def _reset(self) -> None:
        self._owner = process_id()
        self._jobs: deque[Callable[[], None]] = deque()
        self._running = 0

    def unstarted(self) -> int:
        return len(self._jobs) if self._owner == process_id() else 0

    async def run(self, job: Callable[..., T], *arguments: object) -> T:
        return await result_of(self.submit(job, *arguments))

    def submit(self, job: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = promise()
        with LOCK:
            if self._owner != process_id():  # The jobs are those of the process that forked it.
                self._reset()
            self._jobs.append(partial(_settle, future, job, arguments))
            has_room = self._running < self._width
            self._running += has_room
        if has_room and not start_thread(self._drain):
            self._drain()
        return future

    def _drain(self) -> None:
        while True:
            with LOCK:
                if not self._jobs:
                    self._running -= 1
                    return
                work = self._jobs.popleft()
            work()
