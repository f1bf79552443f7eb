"""The JSON store's backend: one file for each entry."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.stores.backend import Retention
from lmcache.stores.disk import (
    INLINE_BYTES,
    DiskBackend,
    WouldWaitError,
)
from lmcache.stores.json.scratch import Scratch
from lmcache.stores.size_limit import SizeLimit

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SHARD_NAME = "[0-9a-f]{2}"
_REQUEST_LINE = b'\n  "request": '
_FIELDS_BEFORE_REQUEST = len(LmCacheEntry.model_fields) - 1
_WRITE_ATTEMPTS = 3


class JsonBackend(DiskBackend):
    """Reads and writes the entries' files."""

    def __init__(self, root: Path, retention: Retention) -> None:
        # One writer may be measuring the store. More would crowd out the caller's thread.
        super().__init__(str(root), retention, readers=4, writers=2)
        self.root = root
        self._scratch = Scratch(root)
        self._limit = SizeLimit(retention.max_bytes) if retention.max_bytes else None

    def _path(self, key: str) -> str:
        return f"{self.location}{os.sep}{key[:2]}{os.sep}{key}.json"

    def _explain(self, error: Exception) -> str:
        if os.path.isfile(self.root):
            return "this is a file, and a JSON store is a folder; give another path"
        return super()._explain(error)

    def _load_at_once(self, key: LmCacheKey) -> LmCacheEntry | None:
        return self.load(key, False, at_once=True)

    def load(self, key: LmCacheKey, full: bool, at_once: bool = False) -> LmCacheEntry | None:
        try:
            file = os.open(self._path(key), _READ_FLAGS)
        except FileNotFoundError:
            return None
        try:
            size = os.fstat(file).st_size
            if at_once and size > INLINE_BYTES:
                raise WouldWaitError
            data = os.read(file, size)
        finally:
            os.close(file)
        return (None if full else self._without_request(key, data)) or self._parse(key, data)

    def _without_request(self, key: str, data: bytes) -> LmCacheEntry | None:
        """Parses only up to the request, if the file is laid out as it was written."""
        end = data.find(_REQUEST_LINE)
        if end < 0 or not data.endswith((b"\n}\n", b"\n}\r\n")):
            return None
        try:
            entry = self._parse(key, data[:end].rstrip(b",\r") + b"}")
        except DamagedEntryError:
            return None
        return entry if len(entry.__pydantic_fields_set__) == _FIELDS_BEFORE_REQUEST else None

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        data = file_of(entry)
        self.retention.check_fits(len(data))
        winner = self._write(key, data, replace)
        self._scratch.end_claim(key)
        self._scratch.sweep_if_due()
        if winner is None and self._limit and self._limit.is_due(len(data)):
            with suppress(OSError):  # The entry is written, and a later write measures again.
                sizes = self._sizes()
                oldest_first = partial(self._oldest_first, sizes)
                return Written(None, self._limit.enforce(sizes, oldest_first, self.remove, key))
        return Written(winner)

    def _write(self, key: LmCacheKey, data: bytes, replace: bool) -> LmCacheEntry | None:
        for _ in range(_WRITE_ATTEMPTS - 1):
            with suppress(FileNotFoundError):  # Its folder was cleared away in mid-write.
                return self._write_once(key, data, replace)
        return self._write_once(key, data, replace)

    def _write_once(self, key: LmCacheKey, data: bytes, replace: bool) -> LmCacheEntry | None:
        path = self._path(key)
        with self._scratch.temp_file(key, data) as written:
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(path), 0o700)
            with suppress(OSError):  # The key is taken, or this file system has no hard links.
                os.link(written, path)
                return None
            if winner := self._winner(lambda: self.load(key, False), replace):
                return winner
            if replace:
                os.replace(written, path)
                return None
            with self._scratch.lock(key):
                winner = self._winner(lambda: self.load(key, False), replace)
                if winner is None:
                    os.replace(written, path)
                return winner

    def _sizes(self) -> dict[str, int]:
        return {key: self.size_of(key) for key in self.list_keys("")}

    def _oldest_first(self, keys: Iterable[str]) -> list[LmCacheKey]:
        created = {}
        for key in map(LmCacheKey, keys):
            try:
                entry = self.load(key, False)
            except NewerEntryError:
                continue
            except DamagedEntryError:
                entry = None
            created[key] = entry.created_at.timestamp() if entry else 0.0
        return sorted(created, key=created.__getitem__)

    def remove(self, keys: list[LmCacheKey]) -> int:
        deleted = 0
        for key in keys:
            with suppress(FileNotFoundError):
                os.unlink(self._path(key))
                deleted += 1
        return deleted

    def list_keys(self, prefix: str) -> Iterator[str]:
        is_entry = re.compile(rf"{KEY_PATTERN}\.json").fullmatch
        for shard in _names_in(self.location):
            if re.fullmatch(_SHARD_NAME, shard) and shard.startswith(prefix[:2]):
                with suppress(NotADirectoryError):
                    for name in _names_in(os.path.join(self.location, shard)):
                        if is_entry(name) and name.startswith(shard) and name.startswith(prefix):
                            yield name.removesuffix(".json")

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return self._scratch.claim(key, owner, seconds)

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        for key in keys:
            self._scratch.extend(key)

    def _release(self, key: LmCacheKey, owner: str) -> None:
        self._scratch.release(key, owner)

    def size_of(self, key: str) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self._path(key)).st_size
        return 0

    def compact(self) -> None:
        for shard in _names_in(self.location):
            if re.fullmatch(_SHARD_NAME, shard):
                with suppress(OSError):  # It is not empty.
                    os.rmdir(self.root / shard)
        with suppress(FileNotFoundError):
            self._scratch.sweep()


def file_of(entry: LmCacheEntry) -> bytes:
    return dump_entry(entry, indent=2) + b"\n"


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []
