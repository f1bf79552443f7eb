"""Waiting, on whatever hosts the caller: asyncio, trio, or a thread or greenlet that blocks.

Code that awaits only this module runs on all of them. A blocking caller uses `run_blocking`.
"""

import asyncio
import sys
import threading
import weakref
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from lmcache.support.process import LOCK

T = TypeVar("T")
Host = Literal["asyncio", "trio", "blocking"]

# Fairness to a loop's other tasks: a hit awaits nothing, and a thousand calls that start or wake
# together would all run in one turn. A step is the work of one hit.
STEPS_PER_TURN = 32
STEPS_PER_MISS = 16
_STEPS_PER_WAKING = 8

is_blocking: ContextVar[bool] = ContextVar("lmcache_is_blocking", default=False)
_blocked_loops: list[asyncio.AbstractEventLoop] = []  # Their threads are in `run_blocking`.


def host() -> Host:
    if is_blocking.get():
        return "blocking"
    trio = sys.modules.get("trio")
    try:
        return "trio" if trio and trio.lowlevel.in_trio_task() else "asyncio"
    except AttributeError:  # Another thread is importing it, as an HTTP client does at first use.
        return "asyncio"


def current_loop() -> asyncio.AbstractEventLoop | None:
    """The asyncio loop on which the running code waits, if it waits on one."""
    return asyncio._get_running_loop() if host() == "asyncio" else None


def current_caller() -> object:
    """The task, or the thread that blocks."""
    current = host()
    if current == "trio":
        return sys.modules["trio"].lowlevel.current_task()
    return asyncio.current_task() if current == "asyncio" else threading.get_ident()


def stops(loop: asyncio.AbstractEventLoop | None) -> bool:
    """Whether `loop` stands still for as long as the running code waits."""
    if loop is None:
        return False
    return loop.is_closed() or (is_blocking.get() and loop is asyncio._get_running_loop())


def is_stalled(loop: asyncio.AbstractEventLoop | None) -> bool:
    """Whether none of the tasks of `loop` can make progress just now."""
    return loop is not None and (loop in _blocked_loops or not loop.is_running())


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` to its end in this thread, with no event loop."""
    token, loop = is_blocking.set(True), asyncio._get_running_loop()
    if loop:
        _blocked_loops.append(loop)
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        if loop:
            _blocked_loops.remove(loop)
        is_blocking.reset(token)
    work.close()
    raise RuntimeError("a blocking call tried to wait on an event loop")


def promise() -> Future[Any]:
    """A future that only its maker can end: no waiter can cancel it."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def resolved(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


async def result_of(future: Future[T]) -> T:
    """The future's result. If the caller is cancelled, the work behind it goes on."""
    await wait(future)
    return future.result()


async def sleep(seconds: float) -> None:
    await wait(Future(), seconds)


async def wait(future: Future[Any], seconds: float | None = None) -> bool:
    """Whether `future` is done, after waiting for at most `seconds`."""
    if not future.done():
        await _WAITS[host()](future, seconds)
    return future.done()


async def _block(future: Future[Any], seconds: float | None) -> None:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    done.wait(seconds)


async def _wait_on_trio(future: Future[Any], seconds: float | None) -> None:
    trio = sys.modules["trio"]
    done, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    with trio.move_on_after(float("inf") if seconds is None else max(seconds, 0)):
        await done.wait()


async def _wait_on_asyncio(future: Future[Any], seconds: float | None) -> None:
    loop = asyncio.get_running_loop()
    waiter, turns = loop.create_future(), _turns_of(loop)
    future.add_done_callback(lambda _: turns.wake(waiter, _STEPS_PER_WAKING))
    timer = None if seconds is None else loop.call_later(seconds, _wake_now, waiter)
    try:
        await waiter
    finally:
        if timer:
            timer.cancel()


_WAITS = {"asyncio": _wait_on_asyncio, "trio": _wait_on_trio, "blocking": _block}


def _wake_now(waiter: asyncio.Future[None]) -> bool:
    if was_waiting := not waiter.done():
        waiter.set_result(None)
    return was_waiting


class _Turns:
    """Wakes the waiting calls of one loop, a few in each of its turns."""

    def __init__(self) -> None:
        self._waiters: deque[tuple[asyncio.Future[None], int]] = deque()
        self._is_due = False

    def wake(self, waiter: asyncio.Future[None], steps: int) -> None:
        """Safe from any thread."""
        with LOCK:
            self._waiters.append((waiter, steps))
            was_due, self._is_due = self._is_due, True
        if not was_due:
            loop = waiter.get_loop()
            is_here = loop is asyncio._get_running_loop()
            with suppress(RuntimeError):  # The loop has closed.
                (loop.call_soon if is_here else loop.call_soon_threadsafe)(self._turn)

    def _turn(self) -> None:
        given = 0
        while self._waiters and given < STEPS_PER_TURN:
            waiter, steps = self._waiters.popleft()
            given += steps * _wake_now(waiter)
        pacer.steps = given
        with LOCK:
            self._is_due = has_more = bool(self._waiters)
        if has_more:
            asyncio.get_running_loop().call_soon(self._turn)


# A loop's are kept alive by the calls that wait on them.
_turns: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Turns]
_turns = weakref.WeakValueDictionary()


def _turns_of(loop: asyncio.AbstractEventLoop) -> _Turns:
    return _turns.get(loop) or _turns.setdefault(loop, _Turns())


class _Pacer:
    """Counts the steps of this turn. All loops share it unlocked: an error only moves a pause."""

    steps = 0

    def is_full(self) -> bool:
        return self.steps >= STEPS_PER_TURN

    def takes_now(self, steps: int) -> bool:
        """Whether this turn has room. It spares a hit the coroutine of `take`."""
        if has_room := self.steps < STEPS_PER_TURN:
            self.steps += steps
        return has_room

    async def take(self, steps: int) -> None:
        """Waits for a later turn if this one has had its share."""
        if self.takes_now(steps):
            return
        if (current := host()) == "asyncio":
            loop = asyncio.get_running_loop()
            waiter = loop.create_future()
            _turns_of(loop).wake(waiter, steps)
            await waiter
        elif current == "trio":
            self.steps = steps
            await sys.modules["trio"].lowlevel.checkpoint()


pacer = _Pacer()
