"""Coroutines in the background: on the caller's own host, or on our one event loop."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, NamedTuple, TypeVar

from lmcache.support.process import LOCK, on_fork
from lmcache.support.waiting import host, is_blocking, promise, result_of, run_blocking
from lmcache.support.workers import in_thread

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop


class Task(NamedTuple, Generic[T]):
    """Work that goes on whatever becomes of its starter. `cancel` is safe from any thread."""

    done: Future[T]
    cancel: Callable[[], None]
    loop: Loop | None = None


class TaskCancelledError(Exception):
    """The work was cancelled, or its event loop ended first."""


def start_here(work: Coroutine[Any, Any, T]) -> Task[T]:
    """Starts `work` on the caller's kind of host. That of a blocking caller cannot be cancelled."""
    current = host()
    if current == "asyncio":
        return start_on(asyncio.get_running_loop(), work)
    if current == "trio":
        return _start_on_trio(work)
    return Task(in_thread(copy_context().run, run_blocking, work), lambda: None)


def start_on_asyncio(work: Coroutine[Any, Any, T]) -> Task[T]:
    """For work that needs asyncio: on the caller's loop if it awaits on one, and else on ours."""
    loop = asyncio._get_running_loop() if host() == "asyncio" else None
    return start_on(loop or background_loop(), work)


async def on_asyncio(work: Coroutine[Any, Any, T]) -> T:
    """Awaits work that needs asyncio, from any host."""
    if host() == "asyncio":
        return await work
    # Code on our own loop that makes a blocking call has stopped that loop.
    is_ours_blocked = _on_our_loop() and host() == "blocking"
    task = _start_on_a_new_loop(work) if is_ours_blocked else start_on(background_loop(), work)
    try:
        return await result_of(task.done)
    finally:
        task.cancel()  # After Ctrl-C the work must not go on behind the caller's back.


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` for a blocking caller, always on one loop, which its clients may keep."""
    return run_blocking(on_asyncio(work))


def start_on(loop: Loop, work: Coroutine[Any, Any, T]) -> Task[T]:
    """Starts `work` on `loop`, from any thread, with the caller's context variables."""
    done: Future[T] = promise()
    context = copy_context()
    context.run(is_blocking.set, False)
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(work, context=context))
        _running.add(tasks[0])
        tasks[0].add_done_callback(end)

    def end(task: asyncio.Task[T]) -> None:
        _running.discard(task)
        if task.cancelled():
            done.set_exception(TaskCancelledError())
        elif error := task.exception():
            done.set_exception(error)
        else:
            done.set_result(task.result())

    def cancel() -> None:
        if not done.done():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())

    if loop is asyncio._get_running_loop():
        start()
    else:
        loop.call_soon_threadsafe(start)
    return Task(done, cancel, loop)


def _start_on_trio(work: Coroutine[Any, Any, T]) -> Task[T]:
    trio = sys.modules["trio"]
    done: Future[T] = promise()
    scope, token = trio.CancelScope(), trio.lowlevel.current_trio_token()

    async def run() -> None:
        try:
            with scope:
                done.set_result(await work)
        except Exception as error:
            done.set_exception(error)
        finally:
            if not done.done():
                done.set_exception(TaskCancelledError())

    def cancel() -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(scope.cancel)

    trio.lowlevel.spawn_system_task(run, context=copy_context())
    return Task(done, cancel)


def _start_on_a_new_loop(work: Coroutine[Any, Any, T]) -> Task[T]:
    loop = _new_loop()
    task = start_on(loop, work)
    task.done.add_done_callback(lambda _: loop.stop())
    return task


def background_loop() -> Loop:
    """Our own loop, in a daemon thread. It starts at first use, and again after a fork."""
    global _background
    with LOCK:
        if _background is None:
            _background = _new_loop()
        return _background


def _new_loop() -> Loop:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        _ours.is_loop = True
        loop.run_forever()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    threading.Thread(target=serve, name="lmcache-loop", daemon=True).start()
    return loop


def _on_our_loop() -> bool:
    return _ours.is_loop


class _Ours(threading.local):
    is_loop = False


def _forget_the_parents_loop() -> None:
    global _background
    # Closing it here, as collecting it would, unregisters the parent's sockets.
    _inherited.append(_background)
    _background = None


_ours = _Ours()
_background: Loop | None = None
_inherited: list[Loop | None] = []
_running: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.
on_fork(in_child=_forget_the_parents_loop)
