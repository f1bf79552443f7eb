"""An entry as a row of SQLite: making it, inserting it with its request, and deleting it."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite.bulk import insert_rows, select_in
from lmcache.stores.sqlite.requests import SplitRequest

_LARGEST_INTEGER = 2**53
_ENTRIES = """entries (
    key, created_at, expires_at, provider, model, role, namespace, llm_calls, input_tokens,
    output_tokens, seconds, usd, sketch, checksum, body, size, link, outline, outline_checksum
)"""


class Prepared(NamedTuple):
    """An entry made ready to write, so that the write lock is held for the writing alone."""

    key: LmCacheKey
    columns: tuple[object, ...]  # As far as `body`.
    request: SplitRequest | None
    body_size: int
    size: int

    @property
    def own_size(self) -> int:
        """Less the pieces of its request, which other entries may share."""
        return self.body_size + (len(self.request.outline) if self.request else 0)


def prepare(key: LmCacheKey, entry: LmCacheEntry) -> Prepared:
    request = None if entry.request is None else sqlite_requests.split(entry.request)
    return prepared_from(key, entry, dump_entry(entry, request=False), request)


def prepared_from(
    key: LmCacheKey, entry: LmCacheEntry, body: bytes, request: SplitRequest | None
) -> Prepared:
    size = len(body) + (request.size if request else 0)
    check_entry_size(size)
    created_at, cost = entry.created_at.timestamp(), entry.cost
    columns = (
        str(key),
        created_at,
        entry.ttl and created_at + entry.ttl.total_seconds(),
        label(entry.provider),
        label(entry.model),
        entry.role and label(entry.role),
        label(entry.namespace),
        min(cost.llm_calls, _LARGEST_INTEGER),
        min(cost.input_tokens, _LARGEST_INTEGER),
        min(cost.output_tokens, _LARGEST_INTEGER),
        cost.seconds,
        None if cost.usd is None else float(cost.usd),
        request and request.sketch,
        crc32(body),
        body,
    )
    return Prepared(key, columns, request, len(body), size)


def label(text: str) -> str:
    """`text` as a column can hold it. The entry's body has it exactly."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def present(db: sqlite3.Connection, keys: Sequence[str]) -> set[str]:
    query = "SELECT key FROM entries WHERE key IN"
    return {key for (key,) in select_in(db, query, list(map(str, keys)))}


def insert(db: sqlite3.Connection, entries: Sequence[Prepared]) -> None:
    """Their keys are distinct, and not in the table."""
    stored = iter(sqlite_requests.write(db, [each.request for each in entries if each.request]))
    rows = []
    for entry in entries:
        link, outline, checksum, added = next(stored) if entry.request else (None, None, None, 0)
        rows.append((*entry.columns, entry.body_size + added, link, outline, checksum))
    insert_rows(db, _ENTRIES, rows)


def delete(db: sqlite3.Connection, key: str) -> bool:
    row = db.execute("SELECT id, link FROM entries WHERE key = ?", (key,)).fetchone()
    if row is None:
        return False
    db.execute("DELETE FROM entries WHERE id = ?", row[:1])
    db.execute("DELETE FROM hits WHERE entry = ?", row[:1])
    sqlite_requests.drop_unused(db, row[1])
    return True
