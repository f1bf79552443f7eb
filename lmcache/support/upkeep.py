"""Chores that recur for as long as they have something to do, all on one worker thread."""

import logging
import time
from collections.abc import Callable

from lmcache.support.process import LOCK, on_fork
from lmcache.support.workers import start_thread

logger = logging.getLogger("lmcache")

TICK_SECONDS = 0.25

Chore = Callable[[], bool]
"""Must not block. Returns whether it is to run again."""

_due: set[Chore] = set()
_is_ticking = False


def start(chore: Chore) -> None:
    global _is_ticking
    with LOCK:
        _due.add(chore)
        was_ticking, _is_ticking = _is_ticking, True
    if not was_ticking and not start_thread(_tick):
        _is_ticking = False


def _tick() -> None:
    global _is_ticking
    while True:
        time.sleep(TICK_SECONDS)
        with LOCK:
            chores = list(_due)
            _due.clear()
            if not chores:
                _is_ticking = False
                return
        for chore in chores:
            try:
                if chore():
                    start(chore)
            except Exception:
                logger.exception("upkeep failed, and will try again")
                start(chore)


def _forget() -> None:
    global _is_ticking
    _due.clear()
    _is_ticking = False


on_fork(in_child=_forget)
