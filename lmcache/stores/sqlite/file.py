"""One SQLite file's connections: opened late, never waiting long, and closed at exit."""

import os
import sqlite3
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from lmcache.stores.disk import WouldWaitError
from lmcache.stores.sqlite import schema as sqlite_schema
from lmcache.stores.sqlite.handle import Handle, create_database
from lmcache.support.process import LOCK, on_fork

T = TypeVar("T")

BUSY_SECONDS = 5.0
_RETRY_SHARE = 0.1
_PAGE_BYTES = 4096
_WAL_PAGES = 1000
_TRIM_SECONDS = 1.0
# Hits go on for this long from a file that was deleted: to look each time would slow them.
_TRUST_SECONDS = 0.05
_CANNOT_MAKE_FILES = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)

_files: "weakref.WeakSet[SqliteFile]" = weakref.WeakSet()


class _Patience:
    """Retries while the database is locked. Once that has run out, later calls give up quickly."""

    def __init__(self) -> None:
        self._locked_since: float | None = None
        self._last_refusal = 0.0

    def retry(self, attempt: Callable[[], T], seconds: float = BUSY_SECONDS) -> T:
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
                pause = min(pause * 1.5, 0.004)
            else:
                self._locked_since = None
                return result


def is_busy(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class SqliteFile:
    """Three connections: for point reads, for longer reads, and for writing."""

    def __init__(self, path: Path, max_bytes: int | None) -> None:
        self.path = path
        # The log counts towards a small store's size too.
        self._wal_pages = min(_WAL_PAGES, max(16, (max_bytes or 2**40) // _PAGE_BYTES // 8))
        self._untrimmed_bytes = 0
        self._points, self._scans, self._writer = Handle(path), Handle(path), Handle(path)
        self._read_patience, self._write_patience = _Patience(), _Patience()
        self._trusted_until = 0.0
        self._closes_in: int | None = None
        self._unwritten_hits: dict[str, int] = {}
        with LOCK:
            _files.add(self)

    def row_at_once(self, query: str, parameters: tuple[object, ...]) -> Any:
        """One row or None, if that takes no waiting and no opening."""
        handle = self._points
        if not handle.lock.acquire(blocking=False):
            raise WouldWaitError
        try:
            if handle.connection is None:
                raise WouldWaitError
            row = handle.connection.execute(query, parameters).fetchone()
            if row is None or time.monotonic() > self._trusted_until:
                if not handle.is_current():
                    raise WouldWaitError
                self._trusted_until = time.monotonic() + _TRUST_SECONDS
            return row
        finally:
            handle.lock.release()

    def row(self, query: str, parameters: tuple[object, ...]) -> Any:
        return self._read(self._points, lambda db: db.execute(query, parameters).fetchone())

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """What `work` makes of one snapshot, or None if there is no database yet."""

        def in_snapshot(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN")
            try:
                return work(connection)
            finally:
                connection.rollback()

        return self._read(self._scans, in_snapshot)

    def _read(self, handle: Handle, work: Callable[[sqlite3.Connection], T]) -> T | None:
        def attempt() -> T | None:
            if handle.connection and not handle.is_current():
                handle.close()
            if handle.connection is None and self.exists():
                self._open_reader(handle)
            return work(handle.connection) if handle.connection else None

        with handle.lock:
            return self._read_patience.retry(attempt)

    @contextmanager
    def writer(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        """The connection that writes, outside any transaction. It creates the database."""
        handle = self._writer
        with handle.lock:
            # If the file was deleted or replaced, what is written to the old one would be lost.
            if handle.connection and not handle.is_current():
                handle.close()
            yield handle.connection or self._write_patience.retry(self._open_writer, seconds)

    @contextmanager
    def transaction(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        with self.writer(seconds) as connection:
            self._trim_log(connection)
            self._write_patience.retry(lambda: connection.execute("BEGIN IMMEDIATE"), seconds)
            with connection:
                yield connection

    def _trim_log(self, connection: sqlite3.Connection) -> None:
        """SQLite starts its log afresh only in a pause, which busy writers never leave it."""
        usual, until = self._wal_pages * _PAGE_BYTES, time.monotonic() + _TRIM_SECONDS
        while (size := self._writer.log_bytes()) > 2 * max(usual, self._untrimmed_bytes):
            if time.monotonic() > until:  # A long reader needs it: wait until it has doubled.
                self._untrimmed_bytes = size
                return
            with suppress(sqlite3.OperationalError):  # The write that follows reports any fault.
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                    self._untrimmed_bytes = 0
                    return
            time.sleep(0.002)
        if size < self._untrimmed_bytes:
            self._untrimmed_bytes = 0

    def exists(self) -> bool:
        try:
            os.stat(self.path)
        except FileNotFoundError:
            return False
        return True

    def _open_reader(self, handle: Handle) -> None:
        # Even a reader of a WAL database makes two files beside it, and only one that may write
        # removes them. Where that cannot be done and there is no log, the file is read as it is.
        is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        try:
            self._connect_reader(handle, frozen=not is_writable and not handle.log_bytes())
        except sqlite3.OperationalError as error:
            if not self.exists():
                return
            if _code(error) not in _CANNOT_MAKE_FILES or handle.log_bytes():
                raise
            self._connect_reader(handle, frozen=True)  # As on a full disk.

    def _connect_reader(self, handle: Handle, frozen: bool) -> None:
        self._close_with_process()
        with handle.opening(frozen=frozen) as connection:
            connection.execute("PRAGMA query_only = ON")
            has_tables = sqlite_schema.has_tables(connection, self.path)
        if not has_tables:
            handle.close()

    def _open_writer(self) -> sqlite3.Connection:
        create_database(self.path)
        if not os.access(self.path, os.W_OK):
            raise sqlite3.OperationalError("the file is read-only")
        self._close_with_process()
        self._trusted_until = 0.0
        with self._writer.opening() as connection:
            is_new = not sqlite_schema.has_tables(connection, self.path)
            if is_new:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA wal_autocheckpoint = {self._wal_pages}")
            connection.execute(f"PRAGMA journal_size_limit = {self._wal_pages * _PAGE_BYTES}")
            if is_new:
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    if not sqlite_schema.has_tables(connection, self.path):
                        sqlite_schema.create_tables(connection)
        return connection

    def count_hit(self, key: str) -> bool:
        """Whether it is the first that awaits `write_hits`."""
        hits = self._unwritten_hits
        is_first = not hits
        hits[key] = hits.get(key, 0) + 1
        return is_first

    def write_hits(self) -> None:
        """Counts are not worth a long wait or a fault: those that cannot be written are dropped."""
        hits, self._unwritten_hits = self._unwritten_hits, {}
        with suppress(Exception):
            if hits and self.exists() and not self._points.is_frozen:
                with self.transaction(seconds=0.5) as connection:
                    sqlite_schema.add_hits(connection, hits.copy())

    def close(self) -> None:
        """Leaves everything in the one file, even if another process still has it open."""
        self.write_hits()
        self._points.close()
        self._scans.close()
        with self._writer.lock:
            connection = self._writer.connection
            if connection and self._writer.is_current():
                with suppress(sqlite3.Error):
                    connection.execute("PRAGMA busy_timeout = 500")
                    connection.execute("PRAGMA wal_checkpoint(FULL)")
            self._writer.close()

    def _close_with_process(self) -> None:
        # A multiprocessing child ends without running atexit handlers, but it runs these.
        helpers = sys.modules.get("multiprocessing.util")
        if helpers and self._closes_in != os.getpid():
            self._closes_in = os.getpid()
            helpers.Finalize(self, _close_if_alive, [weakref.ref(self)], exitpriority=0)


def _close_if_alive(reference: "weakref.ref[SqliteFile]") -> None:
    if file := reference():
        file.close()


def _leave_hits_to_the_parent() -> None:
    for file in _files:
        file._unwritten_hits = {}


on_fork(in_child=_leave_hits_to_the_parent)
