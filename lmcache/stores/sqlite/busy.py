"""Waiting for a locked SQLite database, and telling SQLite's errors apart."""

import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

BUSY_SECONDS = 5.0
_RETRY_SHARE = 0.1
_CROWDED_TIMES = 6
_LONGEST_PAUSE = 0.004
TURN_SECONDS = 0.005
"""A pause between the steps of a long job, in which any writer that waits tries the lock."""


class BusyRetry:
    """Retries while the database is locked. Once that has run out, later calls give up quickly.

    A lock that is only crowded is waited for longer. That shows in `version`, which writes change.
    """

    def __init__(self, version: Callable[[], object] = lambda: None) -> None:
        self._version = version
        self._version_seen: object = None
        self._locked_since: float | None = None
        self._last_refusal = 0.0

    def give_others_a_turn(self, began: float, ended: float) -> None:
        """Pauses after a transaction: waiters only poll, so one who went straight on would win."""
        if ended - self._last_refusal < BUSY_SECONDS:
            pause = ended + min(ended - began, TURN_SECONDS) - time.monotonic()
            if pause > 0:
                time.sleep(pause)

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
                if self._locked_since is None:
                    self._locked_since, self._version_seen = self._last_refusal, self._version()
                if self._last_refusal >= max(self._locked_since + seconds, soonest):
                    may_go_on = self._last_refusal - started < _CROWDED_TIMES * seconds
                    if not may_go_on or self._version() == self._version_seen:
                        raise
                    self._locked_since = None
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
