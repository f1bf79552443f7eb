"""What a run notes about a call between its arrival and its end, and which call came before it."""

import sys
import threading
import weakref
from contextvars import ContextVar
from types import FrameType

from lmcache.runs.record import AFTER_DIGITS, RecordedCall


class Arrival:
    """A call in progress. Times are in microseconds from the run's start.

    `after` begins the key of the call that its worker had made last, and `mark` is what the
    worker's next call will have there. A worker is a task with those that it starts, a thread, or
    one `job` of a thread pool. `recorded` is the call of the followed run that this one is, and
    `place` its index in that run's order.
    """

    __slots__ = (
        *("after", "answered", "asked", "is_blocking", "is_live", "job"),
        *("key", "mark", "place", "recorded", "run"),
    )

    def __init__(
        self, run: str, key: str | None, last: "Arrival | None", is_blocking: bool
    ) -> None:
        self.run, self.key, self.is_blocking = run, key, is_blocking
        self.job = job = _pool_job() if is_blocking else None
        is_same_worker = last is not None and last.run is run and last.job in (None, job)
        self.after: str | None = last.mark if last and is_same_worker else None
        self.mark: str | None = key[:AFTER_DIGITS] if key else self.after
        self.asked = self.answered = 0
        self.is_live = False
        self.recorded: RecordedCall | None = None
        self.place: int | None = None


last_arrival: ContextVar[Arrival | None] = ContextVar("lmcache_last_arrival", default=None)
remote_worker: ContextVar[str | None] = ContextVar("lmcache_remote_worker", default=None)
"""The name that a hooked process has given the worker whose call this is."""


def _pool_job() -> "weakref.ref[object] | None":
    """A pool's thread keeps its context from job to job, and which one gets a job is chance."""
    # Importing it fails once the main thread has ended.
    pool = sys.modules.get("concurrent.futures.thread")
    if pool is None or threading.get_ident() == threading.main_thread().ident:
        return None
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_filename == pool.__file__ and frame.f_code.co_name == "run":
            return weakref.ref(frame.f_locals["self"])
        frame = frame.f_back
    return None
