"""The store behind the `lm_cache` fixture: JSON shards that last, and what a test used."""

import os
from contextlib import suppress
from pathlib import Path

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import Retention
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import absolute, create_private_file
from lmcache.stores.json.backend import JsonBackend
from lmcache.stores.json.catalog import JsonCatalog
from lmcache.stores.json.store import JsonShardLmCache

FOLDER = "lm-recordings"
SHARED_FOLDER = f"{FOLDER}/shared"  # For calls that belong to no test file.

_FLAG_FILE = "captured.txt"
_FLAG_NOTE = b"Some of these recordings are replayed only when pytest is given --lm-cache.\n"


class RecordingsBackend(JsonBackend):
    """One test's view of a folder of recordings. Those written before `stale_before` are absent.

    That is how a run refreshes. With the engine's own refresh, a second test with the same request
    would replace the answer on which the first had just recorded its later turns.
    """

    def __init__(self, folder: Path, stale_before: float | None) -> None:
        super().__init__(absolute(folder), Retention(None, None, True))
        self._stale_before = stale_before
        self.asked: set[str] = set()
        self.written: dict[str, LmCacheEntry] = {}

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        self.asked.add(str(key))  # Even if its file is unusable.
        return await super().lookup(key)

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
    """A test's store, with the keys that it asked for and wrote."""

    def __init__(self, folder: Path, stale_before: float | None = None) -> None:
        self._files = files = RecordingsBackend(folder, stale_before)
        BaseStore.__init__(self, JsonCatalog(files))
        self._flag_file = files.root / _FLAG_FILE

    def take_uses(self) -> tuple[set[str], dict[str, LmCacheEntry]]:
        """What was asked and written since this was last called."""
        files = self._files
        uses = files.asked, files.written
        files.asked, files.written = set(), {}
        return uses

    def needs_flag(self) -> bool:
        """If so, a run without `--lm-cache` does not show which recordings are unused."""
        return self._flag_file.exists()

    def note_flag(self) -> None:
        with suppress(FileExistsError, FileNotFoundError):
            create_private_file(self._flag_file, _FLAG_NOTE)

    def drop_all_but(self, used: set[str]) -> int:
        files = self._files
        dropped = files.remove([LmCacheKey(key) for key in files.list_keys("") if key not in used])
        files.compact()
        if not any(files.list_keys("")):
            self._flag_file.unlink(missing_ok=True)
        return dropped
