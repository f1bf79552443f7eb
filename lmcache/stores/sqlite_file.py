"""One SQLite file's connections: opened late, never waiting long, closed before a fork or exit."""

import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from lmcache.cache.process import on_fork
from lmcache.stores import sqlite_schema
from lmcache.stores.disk import WouldWaitError, create_private_file, make_store_folder

T = TypeVar("T")

BUSY_SECONDS = 5.0
_PAGE_BYTES = 4096
_WAL_PAGES = 1000

# Closing any handle to a file drops all of this process's locks on it. So a new file's own handle
# is closed before any connection can have one. This lock also guards `_files` over a fork.
_opening = threading.RLock()
_files: "weakref.WeakSet[SqliteFile]" = weakref.WeakSet()


class _Patience:
    """Retries while the database is locked. Once that has run out, later calls fail at once."""

    def __init__(self) -> None:
        self._locked_since: float | None = None
        self._last_refusal = 0.0

    def retry(self, attempt: Callable[[], T], seconds: float = BUSY_SECONDS) -> T:
        if time.monotonic() - self._last_refusal > 2 * BUSY_SECONDS:
            self._locked_since = None
        pause = 0.0002
        while True:
            try:
                result = attempt()
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                self._last_refusal = time.monotonic()
                self._locked_since = self._locked_since or self._last_refusal
                if self._last_refusal - self._locked_since >= seconds:
                    raise
                # SQLite's own wait backs off to 100 ms, and so starves behind busy writers.
                time.sleep(pause)
                pause = min(pause * 1.5, 0.004)
            else:
                self._locked_since = None
                return result


def is_busy(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class _Handle:
    """A connection, and the lock that gives it to one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.patience = _Patience()
        self.connection: sqlite3.Connection | None = None
        self.opened: tuple[int, ...] | None = None  # Which file it was.

    def close(self) -> None:
        with self.lock:
            connection, self.connection = self.connection, None
            if connection:
                connection.close()


class SqliteFile:
    """Three connections: for point reads, for longer reads, and for writing."""

    def __init__(self, path: Path, max_bytes: int | None) -> None:
        self.path = path
        self._name = str(path)
        # The log counts towards a small store's size too.
        self._wal_pages = min(_WAL_PAGES, max(16, (max_bytes or 2**40) // _PAGE_BYTES // 8))
        self._points, self._scans, self._writer = _Handle(), _Handle(), _Handle()
        self._is_frozen = False
        self._closes_in: int | None = None
        self._unwritten_hits: dict[str, int] = {}
        with _opening:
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
            if row is None and handle.opened != self._identity():
                raise WouldWaitError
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

    def _read(self, handle: _Handle, work: Callable[[sqlite3.Connection], T]) -> T | None:
        def attempt() -> T | None:
            identity = self._identity()
            if handle.opened != identity:
                handle.close()
            if identity is not None and handle.connection is None:
                handle.connection = self._open_reader()
                handle.opened = self._identity() if self._is_frozen else identity
            return work(handle.connection) if handle.connection else None

        with handle.lock:
            return handle.patience.retry(attempt)

    @contextmanager
    def writer(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        """The connection that writes, outside any transaction. It creates the database."""
        handle = self._writer
        with handle.lock:
            # If the file was deleted or replaced, what is written to the old one would be lost.
            if handle.opened != self._identity():
                handle.close()
            if handle.connection is None:
                handle.connection = handle.patience.retry(self._open_writer, seconds)
            yield handle.connection

    @contextmanager
    def transaction(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        with self.writer(seconds) as connection:
            self._writer.patience.retry(lambda: connection.execute("BEGIN IMMEDIATE"), seconds)
            with connection:
                yield connection

    def exists(self) -> bool:
        return self._identity() is not None

    def _identity(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return None
        if self._is_frozen:  # Such a connection sees no change, so any change is a new file.
            return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
        return status.st_dev, status.st_ino

    def _connect(self, options: str) -> sqlite3.Connection:
        with _opening:
            self._close_with_process()
            return sqlite3.connect(
                f"{self.path.as_uri()}?{options}",
                uri=True,
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
            )

    def _open_reader(self) -> sqlite3.Connection | None:
        # Even a reader of a WAL database makes two files beside it, and only one that may write
        # removes them. Where that cannot be done and there is no log, the file is read as it is.
        is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        self._is_frozen = not is_writable and not os.path.exists(f"{self._name}-wal")
        connection = self._connect("immutable=1" if self._is_frozen else "mode=rw")
        try:
            connection.execute("PRAGMA query_only = ON")
            if sqlite_schema.has_tables(connection, self.path):
                return connection
        except BaseException:
            connection.close()
            raise
        connection.close()
        return None

    def _open_writer(self) -> sqlite3.Connection:
        make_store_folder(self.path.parent)
        with _opening, suppress(FileExistsError):
            create_private_file(self.path, b"")
        if not os.access(self.path, os.W_OK):
            raise sqlite3.OperationalError("the file is read-only")
        self._writer.opened = self._identity()
        connection = self._connect("mode=rw")
        try:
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
        except BaseException:
            connection.close()
            raise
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
            if hits and self.exists() and not self._is_frozen:
                with self.transaction(seconds=0.5) as connection:
                    sqlite_schema.add_hits(connection, hits.copy())

    def close(self) -> None:
        """Leaves everything in the one file, even if another process still has it open."""
        self.write_hits()
        self._points.close()
        self._scans.close()
        with self._writer.lock:
            connection = self._writer.connection
            if connection and self._writer.opened == self._identity():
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

    def _handles(self) -> tuple[_Handle, ...]:
        return self._points, self._scans, self._writer


def _close_if_alive(reference: "weakref.ref[SqliteFile]") -> None:
    if file := reference():
        file.close()


_held_over_fork: list[_Handle] = []


def _close_all_for_fork() -> None:
    """SQLite's locks and its record of them do not survive a fork, so no connection may."""
    with _opening:
        handles = [handle for file in _files for handle in file._handles()]
    for handle in handles:
        handle.lock.acquire()
        _held_over_fork.append(handle)
        handle.close()
    _opening.acquire()


def _resume_after_fork() -> None:
    _opening.release()
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


def _resume_in_child() -> None:
    _resume_after_fork()
    for file in _files:
        file._unwritten_hits = {}  # The parent writes its own.


on_fork(before=_close_all_for_fork, in_parent=_resume_after_fork, in_child=_resume_in_child)
