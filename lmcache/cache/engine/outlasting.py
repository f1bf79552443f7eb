"""Keeps an event loop from ending under calls that were sent on it, and cannot leave it."""

import asyncio
from contextlib import suppress

from lmcache.cache.engine.in_flight import EXIT_SECONDS, wait_for
from lmcache.cache.merging.lease import Lease
from lmcache.support.tasks import LastingTask, start_in_background

# By loop. The first that is kept waiting starts the one wait, which says so once.
_kept: dict[asyncio.AbstractEventLoop, dict[LastingTask, Lease]] = {}


def outlast_loop(task: LastingTask, lease: Lease) -> bool:
    """Whether the loop, which is ending, is to wait for `task`."""
    if lease.is_awaited:
        loop = task.get_loop()
        if loop not in _kept:
            loop.call_soon(lambda: start_in_background(_wait_and_cancel(loop)))
        _kept.setdefault(loop, {})[task] = lease
    return lease.is_awaited


async def _wait_and_cancel(loop: asyncio.AbstractEventLoop) -> None:
    kept = _kept.pop(loop)
    await wait_for(lambda: [lease for task, lease in kept.items() if not task.done()], EXIT_SECONDS)
    for task in kept:
        if not task.done():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(task.cancel)
