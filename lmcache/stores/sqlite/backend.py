"""The SQLite store's backend."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry, with_fields
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.explain.sketch import SKETCH_BYTES
from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.stores.backend import Retention
from lmcache.stores.disk import (
    INLINE_BYTES,
    DiskBackend,
    WouldWaitError,
)
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite.busy import error_code, is_busy
from lmcache.stores.sqlite.file import SqliteFile
from lmcache.stores.sqlite.requests import SplitRequest
from lmcache.stores.sqlite.upkeep import used_bytes
from lmcache.support import jsontext

_ANSWER = "SELECT checksum, CAST(body AS BLOB) FROM entries WHERE key = ?"
_SHORT_ANSWER = (
    f"SELECT checksum, CASE WHEN length(body) < {INLINE_BYTES} THEN body END"
    " FROM entries WHERE key = ?"
)
WHOLE_COLUMNS = (
    "checksum, CAST(body AS BLOB), CAST(outline AS BLOB), outline_checksum,"
    f" {sqlite_requests.PIECES}"
)
_WHOLE = f"SELECT {WHOLE_COLUMNS} FROM entries WHERE key = ?"
_NEXT_OLDEST = (
    "SELECT checksum, CAST(body AS BLOB), key, created_at, id FROM entries"
    " WHERE created_at >= ?1 AND (created_at, id) > (?1, ?2) ORDER BY created_at, id LIMIT 1"
)
_HITS_WAIT_SECONDS = 2.0
_EVICT_TO = 0.9
_KEYS_PER_QUERY = 1000
_LARGEST_INTEGER = 2**53


class Prepared(NamedTuple):
    """An entry made ready to write, so that the write lock is held for the writing alone."""

    columns: dict[str, object]
    request: SplitRequest | None
    size: int
    own_size: int  # Less the pieces of its request, which other entries may share.


class SqliteBackend(DiskBackend):
    """Reads and writes single entries and claims."""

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
        row = self.file.row_at_once(_SHORT_ANSWER, (str(key),))
        if row and row[1] is None:
            raise WouldWaitError
        return self._answer(key, row)

    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        if full:
            row = self.file.read(lambda db: db.execute(_WHOLE, (key,)).fetchone())
            return self.whole_entry(key, row)
        return self._answer(key, self.file.row(_ANSWER, (key,)))

    def _answer(self, key: str, row: Any) -> LmCacheEntry | None:
        if row is None:
            return None
        if row[1] is None or crc32(row[1]) != row[0]:
            raise self.damaged(key, "it does not match its checksum")
        return self._parse(key, row[1])

    def whole_entry(self, key: str, row: Any) -> LmCacheEntry | None:
        """The entry in a row that starts with the `WHOLE_COLUMNS`."""
        entry = self._answer(key, row)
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

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        prepared = prepare(key, entry)
        self.retention.check_fits(prepared.size)
        with self.file.transaction() as db:
            # With this claim go any that dead processes left.
            db.execute("DELETE FROM claims WHERE key = ? OR until < ?", (key, time.time()))
            winner = self._insert(db, key, prepared, replace)
            limit = self.retention.max_bytes
            is_over = limit is not None and used_bytes(db) > limit
            evicted = self._evict(db, int(limit * _EVICT_TO), key) if limit and is_over else 0
        return Written(winner, evicted)

    def _insert(
        self, db: sqlite3.Connection, key: LmCacheKey, prepared: Prepared, replace: bool
    ) -> LmCacheEntry | None:
        stored = db.execute(_ANSWER, (key,)).fetchone()
        if stored:
            if winner := self._winner(lambda: self._answer(key, stored), replace):
                return winner
            delete_entry(db, key)
        columns = prepared.columns
        if prepared.request:
            link, outline, checksum, added = sqlite_requests.write(db, prepared.request)
            columns = columns | {"link": link, "outline": outline, "outline_checksum": checksum}
            columns["size"] = prepared.size - prepared.request.size + added
        db.execute(
            f"INSERT INTO entries ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})",
            tuple(columns.values()),
        )
        return None

    def _evict(self, db: sqlite3.Connection, target: int, just_written: str) -> int:
        """Deletes the oldest entries, but none of a newer format. Returns how many."""
        evicted, after = 0, (-inf, 0)
        while used_bytes(db) > target and (row := db.execute(_NEXT_OLDEST, after).fetchone()):
            key, after = row[2], row[3:]
            try:
                with suppress(DamagedEntryError):
                    self._answer(key, row)
            except NewerEntryError:
                continue
            if key != just_written:
                if not delete_entry(db, key):
                    raise LmCacheError(f"{self.location} is corrupt; move it away to start afresh")
                evicted += 1
        return evicted

    def remove(self, keys: list[LmCacheKey]) -> int:
        if not self.file.exists():
            return 0
        with self.file.transaction() as db:
            return sum(delete_entry(db, key) for key in keys)

    def list_keys(self, prefix: str) -> Iterator[str]:
        query = "SELECT key FROM entries WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
        after = prefix[:-1] if len(prefix) == 64 else prefix

        def next_keys(db: sqlite3.Connection) -> list[tuple[str]]:
            return db.execute(query, (after, f"{prefix}g", _KEYS_PER_QUERY)).fetchall()

        while rows := self.file.read(next_keys):
            yield from (key for (key,) in rows if key.startswith(prefix))
            after = rows[-1][0]

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        # Callers that wait ask again and again, so they look before they take the write lock.
        taken = "SELECT 1 FROM claims WHERE key = ? AND owner != ? AND until > ?"
        with self.file.writer() as db, suppress(sqlite3.OperationalError):
            if db.execute(taken, (key, owner, time.time())).fetchone():
                return False
        with self.file.transaction() as db:
            now = time.time()
            claimed = db.execute(
                "INSERT INTO claims VALUES (:key, :owner, :until) ON CONFLICT (key) DO UPDATE"
                " SET owner = :owner, until = :until WHERE owner = :owner OR until <= :now",
                {"key": key, "owner": owner, "until": now + seconds, "now": now},
            )
            return claimed.rowcount == 1

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        with self.file.transaction() as db:
            db.execute(
                "UPDATE claims SET until = ? WHERE owner = ?"
                " AND key IN (SELECT value FROM json_each(?))",
                (time.time() + seconds, owner, jsontext.dump(keys).decode()),
            )

    def _release(self, key: LmCacheKey, owner: str) -> None:
        if self.file.exists():
            with self.file.transaction() as db:
                db.execute("DELETE FROM claims WHERE key = ? AND owner = ?", (key, owner))

    def _close(self) -> None:
        self.file.close()

    def restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        """Writes all in one transaction, or none if they do not fit."""
        ready = [(LmCacheKey(entry.key), prepare(entry.key, entry)) for entry in entries]
        with self.file.transaction() as db:
            written = sum(self._insert(db, key, each, replace) is None for key, each in ready)
            if self.retention.max_bytes is not None and used_bytes(db) > self.retention.max_bytes:
                raise LmCacheError(
                    f"{self.location} has no room for the rest within its max_bytes of "
                    f"{self.retention.max_bytes:,}; nothing was evicted"
                )
        return written


def prepare(key: str, entry: LmCacheEntry) -> Prepared:
    body = dump_entry(entry, request=False)
    request = None if entry.request is None else sqlite_requests.split(entry.request)
    size = len(body) + (request.size if request else 0)
    check_entry_size(size)
    created_at, cost = entry.created_at.timestamp(), entry.cost
    columns: dict[str, object] = {
        "key": str(key),
        "created_at": created_at,
        "expires_at": entry.ttl and created_at + entry.ttl.total_seconds(),
        "provider": label(entry.provider),
        "model": label(entry.model),
        "role": entry.role and label(entry.role),
        "namespace": label(entry.namespace),
        "llm_calls": min(cost.llm_calls, _LARGEST_INTEGER),
        "input_tokens": min(cost.input_tokens, _LARGEST_INTEGER),
        "output_tokens": min(cost.output_tokens, _LARGEST_INTEGER),
        "seconds": cost.seconds,
        "usd": None if cost.usd is None else float(cost.usd),
        "size": len(body),
        "checksum": crc32(body),
        "body": body,
    }
    if request:
        columns["sketch"] = request.sketch.to_bytes(SKETCH_BYTES)
    return Prepared(columns, request, size, len(body) + (len(request.outline) if request else 0))


def label(text: str) -> str:
    """`text` as a column can hold it. The entry's body has it exactly."""
    return text.encode("utf-8", "backslashreplace").decode()


def delete_entry(db: sqlite3.Connection, key: str) -> bool:
    row = db.execute("SELECT id, link FROM entries WHERE key = ?", (key,)).fetchone()
    if row is None:
        return False
    db.execute("DELETE FROM entries WHERE id = ?", row[:1])
    db.execute("DELETE FROM hits WHERE entry = ?", row[:1])
    sqlite_requests.drop_unused(db, row[1])
    return True
