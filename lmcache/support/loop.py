"""Our own event loop, for blocking callers and for work that must outlive a caller's loop."""

import asyncio
import selectors
import sys
import threading
from collections.abc import Callable
from typing import Any

from lmcache.support.process import LOCK, on_fork
from lmcache.support.workers import in_thread

_background: asyncio.AbstractEventLoop | None = None
_inherited: list[object] = []


def background_loop() -> asyncio.AbstractEventLoop:
    """It starts at first use, and again after a fork."""
    global _background
    with LOCK:
        if _background is None:
            _background = new_loop()
        return _background


def new_loop() -> asyncio.AbstractEventLoop:
    """A loop in a daemon thread, which closes when it is stopped."""
    loop = _Loop() if sys.platform == "win32" else _Loop(_Selector())

    def serve() -> None:
        loop.run_forever()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    threading.Thread(target=serve, name="lmcache-loop", daemon=True).start()
    return loop


if sys.platform == "win32":
    _PlatformLoop = asyncio.ProactorEventLoop
else:
    _PlatformLoop = asyncio.SelectorEventLoop


class _Loop(_PlatformLoop):
    """Looks up host names on our workers: the standard executor ends with the main thread."""

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        if executor is None:
            return asyncio.wrap_future(in_thread(func, *args), loop=self)
        return super().run_in_executor(executor, func, *args)


class _Selector(selectors.DefaultSelector):
    """Hides the loop while it waits. Under gevent its thread is the caller's, which has no loop."""

    _others: asyncio.AbstractEventLoop | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ours = asyncio._get_running_loop()
        asyncio._set_running_loop(self._others)
        try:
            return super().select(timeout)
        finally:
            self._others = asyncio._get_running_loop()
            asyncio._set_running_loop(ours)


def _forget_the_parents() -> None:
    global _background
    # Closing it here, as collecting it would, unregisters the parent's sockets.
    _inherited.append(_background)
    _background = None


on_fork(in_child=_forget_the_parents)
