"""The end of a run, which waits for the calls that were sent so that their answers are stored."""

import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lmcache.cache.engine import unwritten
from lmcache.cache.engine.engine import Engine
from lmcache.cache.engine.in_flight import end_process
from lmcache.support.process import LOCK, on_fork
from lmcache.support.waiting import run_blocking
from lmcache.support.workers import in_thread

# After an error, the tasks that still queue are about to be cancelled, and must not send first.
_UNWINDING_SECONDS = 2.0


async def finish(engine: Engine) -> None:
    """Stores every answer that can be, and leaves new calls waiting."""
    await engine.in_flight.finish()
    await unwritten.flush(engine.backend)


@asynccontextmanager
async def ending(engine: Engine) -> AsyncIterator[None]:
    """Finishes, and lets new calls go again after the block: a closed run can still be used."""
    is_failing = sys.exception() is not None
    try:
        await finish(engine)
        yield
    finally:
        engine.in_flight.resume(after=_UNWINDING_SECONDS if is_failing else 0)


class SigtermWait:
    """While installed, a first SIGTERM kills the process only once the run's sent calls have ended.

    A program's own handler is left in charge.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def install(self) -> None:
        with LOCK:
            _waits.add(self)
        _swap_handler(signal.SIG_DFL, _on_sigterm)

    def remove(self) -> None:
        with LOCK:
            _waits.discard(self)
        if not _waits:
            _swap_handler(_on_sigterm, signal.SIG_DFL)


def _swap_handler(old: object, new: "signal._HANDLER") -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is old:
        signal.signal(signal.SIGTERM, new)


def _on_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A second one stops at once.
    engines = [each.engine for each in list(_waits)]
    for engine in engines:
        engine.in_flight.hold_back()
    in_thread(_finish_and_die, engines)  # This thread may be the one that runs the calls.


def _finish_and_die(engines: list[Engine]) -> None:
    try:
        for engine in engines:
            run_blocking(finish(engine))
        end_process()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def _forget_the_parents() -> None:
    _waits.clear()
    _swap_handler(_on_sigterm, signal.SIG_DFL)


_waits: set[SigtermWait] = set()
on_fork(in_child=_forget_the_parents)
