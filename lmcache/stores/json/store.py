"""A store of one JSON file for each entry, made to be read, diffed and committed."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Self

from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.stores.disk import (
    INLINE_BYTES,
    WORKSPACE_FOLDER,
    DiskStore,
    PathLike,
    WouldWaitError,
    absolute,
    repo_root,
)
from lmcache.stores.json.scratch import Scratch
from lmcache.stores.size_limit import SizeLimit

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SHARD_NAME = "[0-9a-f]{2}"
_REQUEST_LINE = b'\n  "request": '
_FIELDS_BEFORE_REQUEST = len(LmCacheEntry.model_fields) - 1
_WRITE_ATTEMPTS = 3


class JsonShardLmCache(DiskStore):
    """Keeps `root/<2 hex>/<64 hex>.json`. Past `max_bytes`, the oldest entries go first."""

    def __init__(
        self,
        root: PathLike,
        *,
        ttl: timedelta | None = timedelta(days=30),
        max_bytes: int | None = 2**30,
        keep_requests: bool = True,
    ) -> None:
        self._root = absolute(root)
        super().__init__(
            str(self._root),
            ttl=ttl,
            max_bytes=max_bytes,
            keep_requests=keep_requests,
            readers=4,
            writers=2,  # One may be measuring the store. More would crowd out the caller's thread.
        )
        self._scratch = Scratch(self._root)
        self._limit = SizeLimit(max_bytes) if max_bytes else None

    @classmethod
    def open_repo(
        cls,
        start: PathLike = ".",
        *,
        ttl: timedelta | None = timedelta(days=7),
        max_bytes: int | None = 2**30,
        keep_requests: bool = True,
    ) -> Self:
        """The store at `<repo root>/.lmcache/cache/`, which git ignores."""
        root = repo_root(start) / WORKSPACE_FOLDER / "cache"
        return cls(root, ttl=ttl, max_bytes=max_bytes, keep_requests=keep_requests)

    def _path(self, key: str) -> str:
        return f"{self._location}{os.sep}{key[:2]}{os.sep}{key}.json"

    def _explain(self, error: Exception) -> str:
        if os.path.isfile(self._root):
            return "this is a file, and a JSON store is a folder; give another path"
        return super()._explain(error)

    def _get_at_once(self, key: LmCacheKey) -> LmCacheEntry | None:
        return self._get(key, False, at_once=True)

    def _get(self, key: LmCacheKey, full: bool, at_once: bool = False) -> LmCacheEntry | None:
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

    def _put(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> LmCacheEntry | None:
        data = _file_of(entry)
        self._check_fits(len(data))
        winner = self._write(key, data, replace)
        self._scratch.end_claim(key)
        self._scratch.sweep_if_due()
        if winner is None and self._limit and self._limit.is_due(len(data)):
            with suppress(OSError):  # The entry is written, and a later write measures again.
                sizes = self._sizes()
                self._limit.enforce(sizes, lambda: self._oldest_first(sizes), self._delete, key)
        return winner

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
            if winner := self._winner(lambda: self._get(key, False), replace):
                return winner
            if replace:
                os.replace(written, path)
                return None
            with self._scratch.lock(key):
                winner = self._winner(lambda: self._get(key, False), replace)
                if winner is None:
                    os.replace(written, path)
                return winner

    def _sizes(self) -> dict[str, int]:
        return {key: self._size_of(LmCacheKey(key)) for key in self._keys("")}

    def _oldest_first(self, keys: Iterable[str]) -> list[LmCacheKey]:
        created = {}
        for key in map(LmCacheKey, keys):
            try:
                entry = self._get(key, False)
            except NewerEntryError:
                continue
            except DamagedEntryError:
                entry = None
            created[key] = entry.created_at.timestamp() if entry else 0.0
        return sorted(created, key=created.__getitem__)

    def _delete(self, keys: list[LmCacheKey]) -> int:
        deleted = 0
        for key in keys:
            with suppress(FileNotFoundError):
                os.unlink(self._path(key))
                deleted += 1
        return deleted

    def _keys(self, prefix: str) -> Iterator[str]:
        is_entry = re.compile(rf"{KEY_PATTERN}\.json").fullmatch
        for shard in _names_in(self._location):
            if re.fullmatch(_SHARD_NAME, shard) and shard.startswith(prefix[:2]):
                with suppress(NotADirectoryError):
                    for name in _names_in(os.path.join(self._location, shard)):
                        if is_entry(name) and name.startswith(shard) and name.startswith(prefix):
                            yield name.removesuffix(".json")

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return self._scratch.claim(key, owner, seconds)

    def _extend(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        for key in keys:
            self._scratch.extend(key)

    def _release(self, key: LmCacheKey, owner: str) -> None:
        self._scratch.release(key, owner)

    def _exists(self) -> bool:
        return os.path.isdir(self._root)

    def _size_of(self, key: LmCacheKey) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self._path(key)).st_size
        return 0

    def _size_for(self, entry: LmCacheEntry) -> int:
        return len(_file_of(entry))

    def _compact(self) -> None:
        for shard in _names_in(self._location):
            if re.fullmatch(_SHARD_NAME, shard):
                with suppress(OSError):  # It is not empty.
                    os.rmdir(self._root / shard)
        with suppress(FileNotFoundError):
            self._scratch.sweep()


def _file_of(entry: LmCacheEntry) -> bytes:
    return dump_entry(entry, indent=2) + b"\n"


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []
