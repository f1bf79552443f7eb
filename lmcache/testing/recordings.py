"""The store behind the `lm_cache` fixture: JSON shards that last, and what a test used."""

import os
from pathlib import Path

from lmcache.cache.backend import Written
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import CacheMissError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import Retention
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import absolute
from lmcache.stores.json.backend import JsonBackend
from lmcache.stores.json.catalog import JsonCatalog
from lmcache.stores.json.store import JsonShardLmCache

FOLDER = "lm-recordings"


class _RecordingsBackend(JsonBackend):
    """One test's view of a folder of recordings. Those written before `stale_before` are absent.

    That is how a run refreshes. With the engine's own refresh, a second test with the same request
    would replace the answer on which the first had just recorded its later turns.
    """

    def __init__(self, folder: Path, stale_before: float | None) -> None:
        super().__init__(absolute(folder), Retention(None, None, True))
        self._stale_before = stale_before
        self.asked: set[str] = set()
        self.found: set[str] = set()
        self.written: dict[str, LmCacheEntry] = {}

    def peek(self, key: LmCacheKey) -> LmCacheEntry | None:
        return self._noted(key, super().peek(key))

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        self.asked.add(str(key))  # Even if its file is unusable.
        return self._noted(key, await super().lookup(key))

    def _noted(self, key: LmCacheKey, entry: LmCacheEntry | None) -> LmCacheEntry | None:
        self.asked.add(str(key))
        if entry is not None:
            self.found.add(str(key))
        return entry

    def load(self, key: LmCacheKey, full: bool, at_once: bool = False) -> LmCacheEntry | None:
        is_stale = self._is_stale(key)  # First: another worker may replace it after the read.
        entry = super().load(key, full, at_once)
        if entry is None or is_stale:
            return None
        # One that was copied from another store may have brought a TTL along.
        return entry if entry.ttl is None else with_fields(entry, ttl=None)

    def _is_stale(self, key: LmCacheKey) -> bool:
        if self._stale_before is None:
            return False
        try:
            # Not the entry's own time, since tests freeze the clock.
            return os.stat(self._path(key)).st_mtime < self._stale_before
        except FileNotFoundError:
            return False

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        self.asked.add(str(key))
        written = super().save(key, entry, replace)
        if written.earlier is None:
            self.written[str(key)] = entry
        return written


class Recordings(JsonShardLmCache):
    """A test's store, with the keys that it asked for, found and wrote."""

    def __init__(self, folder: Path, stale_before: float | None = None) -> None:
        self._files = files = _RecordingsBackend(folder, stale_before)
        BaseStore.__init__(self, JsonCatalog(files))
        self.asked, self.found, self.written = files.asked, files.found, files.written
        self.misses: list[CacheMissError] = []

    def drop_all_but(self, used: set[str]) -> int:
        files = self._files
        dropped = files.remove([LmCacheKey(key) for key in files.list_keys("") if key not in used])
        files.compact()
        return dropped

    def note_miss(self, event: CallEvent) -> None:
        if event.store is self and isinstance(event.error, CacheMissError):
            self.misses.append(event.error)
