"""Coroutines in the background: on the caller's own host, or on our one event loop."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, NamedTuple, TypeVar

from lmcache.support.loop import background_loop, new_loop
from lmcache.support.waiting import (
    current_loop,
    host,
    is_blocking,
    promise,
    result_of,
    run_blocking,
    stops,
)
from lmcache.support.workers import in_thread

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop


class LastingTask(asyncio.Task[Any]):
    """A task that its ending loop waits for, and does not cancel, if `outlasts` says so."""

    outlasts: "Callable[[LastingTask], bool] | None" = None

    def cancel(self, msg: object = None) -> bool:
        # `asyncio.run` cancels what is left from outside the loop. Timeouts come from within.
        if self.outlasts and not (self.done() or self.get_loop().is_running()):
            return not self.outlasts(self) and super().cancel(msg)
        return super().cancel(msg)


class Task(NamedTuple, Generic[T]):
    """Work that goes on whatever becomes of its starter. `cancel` is safe from any thread."""

    done: Future[T]
    cancel: Callable[[], None]
    loop: Loop | None = None
    on_this_loop: LastingTask | None = None  # Set if the starter's own loop runs it.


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
    loop = current_loop()
    return start_on(loop, work) if loop else start_in_background(work)


def start_in_background(work: Coroutine[Any, Any, T]) -> Task[T]:
    """Starts `work` on our own loop, which outlives the caller's."""
    if not stops(background_loop()):
        return start_on(background_loop(), work)
    loop = new_loop()  # The caller runs on ours, and blocks it.
    task = start_on(loop, work)
    task.done.add_done_callback(lambda _: loop.stop())
    return task


async def on_asyncio(work: Coroutine[Any, Any, T]) -> T:
    """Awaits work that needs asyncio, from any host."""
    if host() == "asyncio":
        return await work
    task = start_in_background(work)
    try:
        return await result_of(task.done)
    finally:
        task.cancel()  # After Ctrl-C the work must not go on behind the caller's back.


def start_on(loop: Loop, work: Coroutine[Any, Any, T]) -> Task[T]:
    """Starts `work` on `loop`, from any thread, with the caller's context variables."""
    done: Future[T] = promise()
    context = copy_context()
    context.run(is_blocking.set, False)
    tasks: list[LastingTask] = []

    def start() -> None:
        tasks.append(LastingTask(work, loop=loop, context=context))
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
        return Task(done, cancel, loop, tasks[0])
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


_running: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.
