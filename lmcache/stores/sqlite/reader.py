"""The half of the SQLite store's backend that reads entries and counts their hits."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.stores.backend import Retention
from lmcache.stores.disk import INLINE_BYTES, DiskBackend, WouldWaitError
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite import rows
from lmcache.stores.sqlite.busy import error_code, is_busy
from lmcache.stores.sqlite.file import SqliteFile

ANSWER = "SELECT checksum, CAST(body AS BLOB) FROM entries WHERE key = ?"
_SHORT = (
    f"SELECT checksum, CASE WHEN length(body) < {INLINE_BYTES} THEN body END"
    " FROM entries WHERE key = ?"
)
WHOLE_COLUMNS = (
    "checksum, CAST(body AS BLOB), CAST(outline AS BLOB), outline_checksum,"
    f" {sqlite_requests.PIECES}"
)
_WHOLE = f"SELECT {WHOLE_COLUMNS} FROM entries WHERE key = ?"
_HITS_WAIT_SECONDS = 2.0
_KEYS_PER_QUERY = 1000


class SqliteReader(DiskBackend):
    """Reads single entries, and explains SQLite's errors."""

    _failures = (OSError, sqlite3.Error)

    def __init__(self, path: Path, retention: Retention) -> None:
        super().__init__(str(path), retention, readers=2)
        self.file = SqliteFile(path, retention.max_bytes)
        weakref.finalize(self, self.file.close)  # At exit, too.

    def _explain(self, error: Exception) -> str:
        code = error_code(error)
        if self.file.path.is_dir():
            return "this is a folder, and a SQLite store is a file; give another path"
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return f"{error}; give the cache another path, or move this file away to start afresh"
        if is_busy(error):
            return f"{error}; another program is holding it, and writes resume when it lets go"
        return super()._explain(error)

    def _load_at_once(self, key: LmCacheKey) -> LmCacheEntry | None:
        row = self.file.row_at_once(_SHORT, (str(key),))
        if row and row[1] is None:
            raise WouldWaitError
        return self.answer_in(key, row)

    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        if full:
            row = self.file.read(lambda db: db.execute(_WHOLE, (key,)).fetchone())
            return self.whole_entry(key, row)
        return self.answer_in(key, self.file.row(ANSWER, (key,)))

    def answer_in(self, key: str, row: Any) -> LmCacheEntry | None:
        """The entry, less its request, in a row that starts with its checksum and body."""
        if row is None:
            return None
        if row[1] is None or crc32(row[1]) != row[0]:
            raise self.damaged(key, "it does not match its checksum")
        return self._parse(key, row[1])

    def whole_entry(self, key: str, row: Any) -> LmCacheEntry | None:
        """The entry in a row that starts with the `WHOLE_COLUMNS`."""
        entry = self.answer_in(key, row)
        if entry is None or row[2:4] == (None, None):
            return entry
        try:
            return with_fields(entry, request=freeze(sqlite_requests.join(*row[2:5])))
        except ValueError as error:
            raise self.damaged(key, str(error)) from None

    def count_hit(self, key: LmCacheKey) -> None:
        if self.file.count_hit(key):
            # Through `self`, so that the store is not collected and closed in mid-write.
            timer = threading.Timer(_HITS_WAIT_SECONDS, lambda: self.file.write_hits())
            timer.name, timer.daemon = "lmcache-hits", True
            with suppress(RuntimeError):  # The interpreter is exiting, and starts no more threads.
                timer.start()

    def present(self, keys: Sequence[LmCacheKey]) -> set[str]:
        """Those of `keys` that have an entry."""
        return self.file.read(lambda db: rows.present(db, keys)) or set()

    def list_keys(self, prefix: str) -> Iterator[str]:
        query = "SELECT key FROM entries WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
        after = prefix[:-1] if len(prefix) == 64 else prefix

        def next_keys(db: sqlite3.Connection) -> list[tuple[str]]:
            return db.execute(query, (after, f"{prefix}g", _KEYS_PER_QUERY)).fetchall()

        while page := self.file.read(next_keys):
            yield from (key for (key,) in page if key.startswith(prefix))
            after = page[-1][0]

    def _close(self) -> None:
        self.file.close()
