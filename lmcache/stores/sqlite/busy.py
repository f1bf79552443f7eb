"""Waiting for a locked SQLite database, and telling SQLite's errors apart."""

import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

BUSY_SECONDS = 5.0
_RETRY_SHARE = 0.1
_LONGEST_PAUSE = 0.004
TURN_SECONDS = 0.005
"""A pause between the steps of a long job, in which any writer that waits tries the lock."""


class BusyRetry:
    """Retries while the database is locked. Once that has run out, later calls give up quickly."""

    def __init__(self) -> None:
        self._locked_since: float | None = None
        self._last_refusal = 0.0

    def run(self, attempt: Callable[[], T], seconds: float = BUSY_SECONDS) -> T:
        started = time.monotonic()
        quiet = started - self._last_refusal
        if quiet > 2 * BUSY_SECONDS:
            self._locked_since = None
        # The long lock may have ended since, and this one be another writer's brief one.
        soonest = started + min(quiet * _RETRY_SHARE, seconds)
        pause = 0.0002
        while True:
            try:
                result = attempt()
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                self._last_refusal = time.monotonic()
                self._locked_since = self._locked_since or self._last_refusal
                if self._last_refusal >= max(self._locked_since + seconds, soonest):
                    raise
                # SQLite's own wait backs off to 100 ms, and so starves behind busy writers.
                time.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
            else:
                self._locked_since = None
                return result


def is_busy(error: Exception) -> bool:
    return error_code(error) in (
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_LOCKED,
        sqlite3.SQLITE_PROTOCOL,
    )


def error_code(error: Exception) -> int:
    """SQLite's primary result code, or 0 for an error that SQLite did not raise."""
    try:
        return error.sqlite_errorcode & 0xFF if isinstance(error, sqlite3.Error) else 0
    except AttributeError:
        return 0
