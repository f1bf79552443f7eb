"""A read of many rows, through aiosqlite, on a read-only connection that lasts for one call.

aiosqlite can hang in three ways, and a scan is built against each:

- Its thread blocks exit. But a thread is a daemon if its starter is, so a worker thread starts it.
- A loop that closes over a query kills that thread. So a scan has its own loop, which ends last.
- A connection does not survive a fork. So a fork interrupts every scan, which then starts again.
"""

import asyncio
import atexit
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from lmcache.stores.sqlite.busy import BUSY_SECONDS, error_code
from lmcache.stores.sqlite.handle import connect
from lmcache.support.process import on_fork

if TYPE_CHECKING:
    import aiosqlite

T = TypeVar("T")
Work = Callable[["aiosqlite.Connection"], Awaitable[T]]

# After this many a fork waits instead, or a program that keeps forking could never finish a scan.
_MOST_INTERRUPTIONS = 3
_STEPS_PER_CHECK = 1_000_000

_open: "set[Scan[Any]]" = set()
_may_open = threading.Lock()


class Scan(Generic[T]):
    """Runs `work` on one snapshot of the database."""

    def __init__(self, path: Path, work: Work[T]) -> None:
        self._path = path
        self._work = work
        self._connection: sqlite3.Connection | None = None
        self._closing = threading.Lock()
        self._interruptions = 0
        self._is_abandoned = False

    def run(self, mode: str) -> T | None:
        """Blocks, and is for a worker thread. None if it was abandoned."""
        # Registered again so that it runs before the stores close, which were opened first.
        atexit.unregister(_abandon_all)
        atexit.register(_abandon_all)
        while not self._is_abandoned:
            with _may_open:
                _open.add(self)
            try:
                return asyncio.run(self._read(mode))
            except sqlite3.OperationalError as error:
                if error_code(error) != sqlite3.SQLITE_INTERRUPT:
                    raise
                self._interruptions += 1
            finally:
                _open.discard(self)
        return None

    async def _read(self, mode: str) -> T:
        import aiosqlite  # Here, so that a program that only makes calls never loads it.

        async with aiosqlite.Connection(partial(self._connect, mode), iter_chunk_size=64) as db:
            try:
                await db.execute_fetchall("BEGIN")
                return await self._work(db)
            finally:
                with self._closing:
                    self._connection = None

    def _connect(self, mode: str) -> sqlite3.Connection:
        connection = connect(self._path, mode)
        connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")
        # An interrupt that comes between two statements is lost.
        connection.set_progress_handler(lambda: self._is_abandoned, _STEPS_PER_CHECK)
        self._connection = connection
        return connection

    def abandon(self) -> None:
        """Ends the scan, whose caller has gone."""
        self._is_abandoned = True
        self.interrupt()

    def interrupt(self) -> None:
        if self._is_abandoned or self._interruptions < _MOST_INTERRUPTIONS:
            with self._closing, suppress(sqlite3.ProgrammingError):
                if self._connection:
                    self._connection.interrupt()


def _close_all() -> None:
    """Returns with `_may_open` held."""
    _may_open.acquire()
    while scans := _open.copy():
        for scan in scans:
            scan.interrupt()
        time.sleep(0.001)


def _abandon_all() -> None:
    """An open snapshot would keep the last writes from being copied into the file."""
    for scan in _open.copy():
        scan.abandon()
    _close_all()
    _may_open.release()


on_fork(before=_close_all, in_parent=_may_open.release, in_child=_may_open.release)
