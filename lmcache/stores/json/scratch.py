"""The JSON store's passing files: temp files, claims and locks. They lie in its root, hidden.

There they can be swept up after a crash without listing any shard.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lmcache.stores.disk import create_private_file, make_store_folder
from lmcache.stores.json import files
from lmcache.support.process import loading

_SCRATCH_NAME = r"\.([0-9a-f]{64})\.([0-9a-f]+\.tmp|claim|lock)"
_ABANDONED_SECONDS = 60
_UNWRITTEN_CLAIM_SECONDS = 5.0
_SWEEP_SECONDS = 10
_LOCK_SECONDS = 1.5


class _Claim(NamedTuple):
    owner: str
    is_live: bool


class Scratch:
    """Makes and sweeps up the passing files of one folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sweep_at = 0.0

    @contextmanager
    def temp_file(self, key: str, content: bytes) -> Iterator[str]:
        path = self._path(key, f"{os.urandom(8).hex()}.tmp")
        try:
            self._create(path, content)
            yield path
        finally:
            with suppress(OSError):  # A later sweep takes it.
                files.remove(path)

    def temp_files(self) -> list[str]:
        names = files.names_in(str(self._root))
        found = (re.fullmatch(_SCRATCH_NAME, name) for name in names if name.endswith(".tmp"))
        return [str(self._root / each[0]) for each in found if each]

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """For replacing a file only if it is still the one that was read, which is rare."""
        with loading():
            from filelock import SoftFileLock  # Slow to import.

        lock = SoftFileLock(self._path(key, "lock"), timeout=_LOCK_SECONDS, poll_interval=0.005)
        try:
            held = lock.acquire()
        except TimeoutError:  # It is held for a moment at a time, so its holder is dead or frozen.
            lock.break_lock()
            held = lock.acquire()
        with held:
            yield

    def claim(self, key: str, owner: str, seconds: float) -> bool:
        """A claim is a file with its length and owner, and runs from its modification time."""
        path, content = self._path(key, "claim"), f"{seconds} {owner}".encode()
        try:
            self._create(path, content)
            return True
        except FileExistsError:
            held = self._read_claim(key)
        except OSError:
            with suppress(OSError):  # A full disk takes the file and refuses its content.
                if not os.path.getsize(path):
                    os.unlink(path)
            raise
        if held and held.is_live and held.owner == owner:
            with self.temp_file(key, content) as renewed:
                files.replace(renewed, path)
            return True
        if held and held.is_live:
            return False
        self._remove_dead_claim(key)
        return self.claim(key, owner, seconds)

    def extend(self, key: str) -> None:
        """If another took the claim over, this lengthens theirs, but only while this call runs."""
        with suppress(FileNotFoundError):
            files.patiently(os.utime, self._path(key, "claim"))

    def release(self, key: str, owner: str) -> None:
        held = self._read_claim(key)
        if held and held.owner == owner:
            self.end_claim(key)

    def end_claim(self, key: str) -> None:
        files.remove(self._path(key, "claim"))

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            with suppress(OSError):
                self.sweep()

    def sweep(self) -> None:
        """Removes what dead processes left behind."""
        # Claims last, since removing one takes its lock, which may be a dead process's too.
        for name in sorted(os.listdir(self._root), key=lambda name: name.endswith(".claim")):
            found = re.fullmatch(_SCRATCH_NAME, name)
            if found and found[2] == "claim":
                self._remove_dead_claim(found[1])
            elif found:
                with suppress(FileNotFoundError):
                    if time.time() - (self._root / name).stat().st_mtime > _ABANDONED_SECONDS:
                        files.remove(str(self._root / name))

    def _remove_dead_claim(self, key: str) -> None:
        def is_dead() -> bool:
            held = self._read_claim(key)
            return held is not None and not held.is_live

        if is_dead():
            with self.lock(key):  # Or of two that saw it dead, one could remove the other's claim.
                if is_dead():
                    self.end_claim(key)

    def _read_claim(self, key: str) -> _Claim | None:
        path = self._path(key, "claim")
        try:
            with files.patiently(lambda: open(path, "rb")) as file:
                age = time.time() - os.fstat(file.fileno()).st_mtime
                length, _, owner = file.read().decode(errors="replace").partition(" ")
        except FileNotFoundError:
            return None
        try:
            seconds = float(length)
        except ValueError:
            seconds = _UNWRITTEN_CLAIM_SECONDS
        # A claim from the future is of a clock that was set back, and would never run out.
        return _Claim(owner, is_live=-_ABANDONED_SECONDS < age < seconds)

    def _create(self, path: str, content: bytes) -> None:
        try:
            files.patiently(create_private_file, path, content)
        except FileNotFoundError:
            make_store_folder(self._root)
            files.patiently(create_private_file, path, content)

    def _path(self, key: str, suffix: str) -> str:
        return f"{self._root}{os.sep}.{key}.{suffix}"
