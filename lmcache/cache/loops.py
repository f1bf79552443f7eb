"""Our own event loops, in background threads."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from lmcache.cache.process import LOCK, on_fork

T = TypeVar("T")


class LoopThread:
    """An event loop in a daemon thread, which starts at first use, and again after a fork."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.loop: asyncio.AbstractEventLoop | None = None
        self._inherited: list[object] = []
        on_fork(in_child=self._forget)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs `work` there, with the caller's context variables."""
        with LOCK:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name=self._name, daemon=True).start()
                self.loop = loop
            return asyncio.run_coroutine_threadsafe(work, self.loop)

    def _forget(self) -> None:
        # Closing the parent's loop here, as collecting it would, unregisters the parent's sockets.
        self._inherited.append(self.loop)
        self.loop = None


_bridge = LoopThread("lmcache-bridge")
blocked_loops: set[asyncio.AbstractEventLoop] = set()
"""Loops whose thread is inside `run_sync`. None of their tasks can make progress."""


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` for a synchronous caller, always on one loop, which its clients may keep."""
    callers_loop = None
    with suppress(RuntimeError):
        callers_loop = asyncio.get_running_loop()
    if callers_loop is None:
        return _result(_bridge.submit(work))
    blocked_loops.add(callers_loop)
    try:
        if callers_loop is not _bridge.loop:
            return _result(_bridge.submit(work))
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, asyncio.run, work).result()
    finally:
        blocked_loops.discard(callers_loop)


def _result(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C the call must not go on behind the caller's back.
