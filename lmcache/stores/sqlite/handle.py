"""One SQLite connection, kept safe when its file is deleted or replaced, and over a fork."""

import os
import sqlite3
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lmcache.stores.disk import create_private_file, make_store_folder
from lmcache.support.process import LOCK, on_fork

FROZEN = "immutable=1"

# Closing any handle to a file drops all of this process's locks on it. So a new file's own handle
# is closed before any connection can have one.
_opening = threading.RLock()
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle:
    """One connection, which `lock` gives to one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.lock = threading.RLock()
        self.connection: sqlite3.Connection | None = None
        self.is_frozen = False
        self.trusted_until = 0.0  # Until when a hit need not ask `is_current`.
        self._path = path
        self._name, self._log_name = str(path), f"{path}-wal"
        self._opened: object = None
        self._log: tuple[int, int] | None = None
        with LOCK:
            _handles.add(self)

    @contextmanager
    def opening(self, *, frozen: bool = False) -> Iterator[sqlite3.Connection]:
        """Keeps the connection if the block ends well. A frozen one reads without lock or log."""
        self.is_frozen, self._log = frozen, None
        self._opened = self._version()
        self.connection = connect(self._path, FROZEN if frozen else "mode=rw")
        self.cursor = self.connection.cursor()  # Spares each hit the making of one.
        try:
            yield self.connection
        except BaseException:
            self.close()
            raise
        if not frozen and self.is_current():
            self._log = _inode(self._log_name)

    def is_current(self) -> bool:
        """Whether the path still leads to what the connection reads."""
        return self._opened == self._version()

    def log_bytes(self) -> int:
        try:
            return os.stat(self._log_name).st_size
        except FileNotFoundError:
            return 0

    def log_changed_at(self) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self._log_name).st_mtime_ns
        return 0

    def _version(self) -> object:
        if not self.is_frozen:
            return _inode(self._name)
        # A frozen connection sees no change, so any is a new file.
        with suppress(FileNotFoundError):
            status = os.stat(self._name)
            return status.st_ino, status.st_mtime_ns, status.st_size, self.log_bytes() > 0
        return None

    def close(self) -> None:
        with self.lock:
            connection, self.connection = self.connection, None
            if connection:
                with suppress(OSError):
                    if self._log and not self.is_current():
                        self._take_log_away(connection)
                connection.close()

    def _take_log_away(self, connection: sqlite3.Connection) -> None:
        """SQLite would apply the old file's log to whatever file comes to have its name."""
        with suppress(sqlite3.Error):  # If it was only moved, it keeps all that was written.
            connection.execute("PRAGMA wal_checkpoint(FULL)").fetchall()
        with _folder_lock(self._path.parent):
            if _inode(self._log_name) == self._log:
                _remove_log(self._path)


def connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{mode}"
    with _opening:
        return sqlite3.connect(
            uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )


def create_database(path: Path) -> None:
    """Makes an empty file, unless there is one."""
    make_store_folder(path.parent)
    if not path.exists():
        with _folder_lock(path.parent):
            if not path.exists():
                _remove_log(path)  # Other processes may still have a deleted database's open.
                with _opening, suppress(FileExistsError):
                    create_private_file(path, b"")


def _remove_log(path: Path) -> None:
    if sys.platform != "win32":  # There, a file that is open cannot be deleted or replaced.
        for suffix in ("-shm", "-wal"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            opened = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, opened)
            with suppress(OSError):  # Some file systems cannot lock a folder.
                fcntl.flock(opened, fcntl.LOCK_EX)
        yield


def _inode(name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(name)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


_held_over_fork: list[ExitStack] = []


def _close_all_for_fork() -> None:
    """SQLite's locks and its record of them do not survive a fork, so no connection may."""
    while True:
        # All or none, since the garbage collector may close a store under any of these locks.
        with ExitStack() as held:
            with LOCK:
                handles = set(_handles)
            for lock in (*(handle.lock for handle in handles), _opening, LOCK):
                if not lock.acquire(timeout=0.5):
                    break
                held.callback(lock.release)
            else:
                if handles.issuperset(_handles):
                    for handle in handles:
                        handle.close()
                    _held_over_fork.append(held.pop_all())
                    return


def _resume_after_fork() -> None:
    if _held_over_fork:
        _held_over_fork.pop().close()


on_fork(before=_close_all_for_fork, in_parent=_resume_after_fork, in_child=_resume_after_fork)
