"""One SQLite file's connections: opened late, never waiting long, and closed at exit."""

import os
import sqlite3
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from lmcache.stores.disk import WouldWaitError
from lmcache.stores.sqlite import schema as sqlite_schema
from lmcache.stores.sqlite.busy import BUSY_SECONDS, TURN_SECONDS, BusyRetry, error_code
from lmcache.stores.sqlite.handle import FROZEN, Handle, connect, create_database
from lmcache.support.process import LOCK, on_fork

T = TypeVar("T")

_SMALLEST_LOG, _LARGEST_LOG = 2**16, 2**22
_CACHE_KIB, _BULK_CACHE_KIB = 2000, 16_000
_READERS_SECONDS, _CLOSING_SECONDS = 0.05, 0.5
# Hits go on for this long from a file that was deleted: to look each time would slow them.
_TRUST_SECONDS = 0.05
_CANNOT_MAKE_FILES = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)

_files: "weakref.WeakSet[SqliteFile]" = weakref.WeakSet()


class SqliteFile:
    """A database file and its three connections: for point reads, longer reads and writes."""

    def __init__(self, path: Path, max_bytes: int | None) -> None:
        self.path = path
        # The log counts towards a small store's size too.
        self._log_limit = min(_LARGEST_LOG, max(_SMALLEST_LOG, (max_bytes or 2**40) // 8))
        self._untrimmed_bytes = 0
        self._last_transaction = 0.0, 0.0
        self._points, self._snapshots, self._writer = Handle(path), Handle(path), Handle(path)
        self._read_retry, self._write_retry = BusyRetry(), BusyRetry(self._writer.log_changed_at)
        self._closes_in: int | None = None
        self._unwritten_hits: dict[str, int] = {}
        with LOCK:
            _files.add(self)

    def row_at_once(self, query: str, parameters: tuple[object, ...]) -> Any:
        """One row or None, if that takes no waiting and no opening."""
        handle = self._writer  # Its own writes do not empty its cache, as they do another's.
        if handle.connection is None or not handle.lock.acquire(False):
            handle = self._points
            if not handle.lock.acquire(False):
                raise WouldWaitError
        try:
            connection = handle.connection
            if connection is None or connection.in_transaction:
                raise WouldWaitError
            row = handle.cursor.execute(query, parameters).fetchone()
            if row is None or time.monotonic() > handle.trusted_until:
                if not handle.is_current():
                    raise WouldWaitError
                handle.trusted_until = time.monotonic() + _TRUST_SECONDS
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

        return self._read(self._snapshots, in_snapshot)

    def _read(self, handle: Handle, work: Callable[[sqlite3.Connection], T]) -> T | None:
        def attempt() -> T | None:
            if handle.connection and not handle.is_current():
                handle.close()
            if handle.connection is None and self.exists():
                self._open_reader(handle)
            return work(handle.connection) if handle.connection else None

        with handle.lock:
            return self._read_retry.run(attempt)

    @contextmanager
    def writer(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        """The connection that writes, outside any transaction. It creates the database."""
        handle = self._writer
        with handle.lock:
            # If the file was deleted or replaced, what is written to the old one would be lost.
            if handle.connection and not handle.is_current():
                handle.close()
            yield handle.connection or self._write_retry.run(self._open_writer, seconds)

    @contextmanager
    def transaction(self, seconds: float = BUSY_SECONDS) -> Iterator[sqlite3.Connection]:
        with self.writer(seconds) as connection:
            self._write_retry.give_others_a_turn(*self._last_transaction)
            self._trim_log(connection)
            self._write_retry.run(lambda: connection.execute("BEGIN IMMEDIATE"), seconds)
            began = time.monotonic()
            with connection:
                yield connection
            self._last_transaction = began, time.monotonic()

    @contextmanager
    def writer_at_once(self) -> Iterator[sqlite3.Connection]:
        """Raises if it would have to wait, to open the file, or to flush anything to the disk."""
        handle = self._writer
        if not handle.lock.acquire(blocking=False):
            raise WouldWaitError
        try:
            connection = handle.connection
            if connection is None or connection.in_transaction or not handle.is_current():
                raise WouldWaitError
            if handle.log_bytes() > self._log_limit:
                raise WouldWaitError
            self._untrimmed_bytes = 0
            yield connection
        finally:
            handle.lock.release()

    @contextmanager
    def transaction_at_once(self) -> Iterator[sqlite3.Connection]:
        with self.writer_at_once() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def bulk_transaction(self) -> Iterator[sqlite3.Connection]:
        """For many entries, whose index pages would overflow the usual cache, again and again."""
        with self.writer() as connection:
            connection.execute(f"PRAGMA cache_size = -{_BULK_CACHE_KIB}")
            try:
                with self.transaction():
                    yield connection
            finally:
                connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        time.sleep(TURN_SECONDS)

    def _trim_log(self, connection: sqlite3.Connection) -> None:
        """After a whole checkpoint, the next write starts the log afresh and cuts it to size."""
        size = self._writer.log_bytes()
        if size <= self._log_limit:
            self._untrimmed_bytes = 0
        # If a long reader keeps the log from being cut, the next try is when it has doubled.
        elif size > 2 * self._untrimmed_bytes and self._checkpoint(connection, _READERS_SECONDS):
            self._untrimmed_bytes = size

    def _checkpoint(self, connection: sqlite3.Connection, seconds: float) -> bool:
        """Copies the log into the file, waiting `seconds` for readers. False if it cannot start.

        Before 3.51.3, SQLite can lose pages if a write restarts the log while a checkpoint begins.
        Its own checkpoints go ahead without the write lock, so here one connection holds that lock
        while a second makes the checkpoint.
        """
        try:
            BusyRetry().run(lambda: connection.execute("BEGIN IMMEDIATE"), seconds)
            until = time.monotonic() + seconds
            with connection, closing(connect(self.path, "mode=rw")) as second:
                while True:
                    busy, frames, copied = second.execute("PRAGMA wal_checkpoint").fetchall()[0]
                    if (not busy and copied == frames) or time.monotonic() > until:
                        return True
                    time.sleep(0.001)
        except sqlite3.Error:  # The log is whole, and a write that follows reports any fault.
            return False

    def empty_log(self) -> None:
        with self.writer() as connection, suppress(sqlite3.OperationalError):
            self._checkpoint(connection, _CLOSING_SECONDS)
            connection.execute("PRAGMA journal_size_limit = 0")
            try:  # Any write will do.
                connection.execute(f"PRAGMA user_version = {sqlite_schema.SCHEMA_VERSION}")
            finally:
                connection.execute(f"PRAGMA journal_size_limit = {self._log_limit}")
            self._checkpoint(connection, _CLOSING_SECONDS)

    def scan_mode(self) -> str | None:
        """How a further reader must open the database, or None if there is none yet."""
        # This connection stays open, and so is the one to remove the log: a read-only one cannot.
        return self._read(self._points, lambda _: FROZEN if self._points.is_frozen else "mode=ro")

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
            if error_code(error) not in _CANNOT_MAKE_FILES or handle.log_bytes():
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
        self._points.trusted_until = 0.0
        with self._writer.opening() as connection:
            if not sqlite_schema.has_tables(connection, self.path):
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")  # Only some builds default to it.
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # See `_checkpoint`.
            connection.execute(f"PRAGMA journal_size_limit = {self._log_limit}")
            sqlite_schema.add_missing_tables(connection, self.path)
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
        self._snapshots.close()
        with self._writer.lock:
            connection = self._writer.connection
            if connection and self._writer.is_current():
                self._checkpoint(connection, _CLOSING_SECONDS)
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
