"""Work on a whole SQLite store: its size, giving space back, and finding similar requests."""

import heapq
import sqlite3
import time
from contextlib import suppress

from lmcache.cache.backend.search import ALWAYS_SEARCHED, SHORTLIST, TWINS, Search, Shortlist
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.sqlite.busy import TURN_SECONDS
from lmcache.stores.sqlite.file import SqliteFile

_PAGES_PER_STEP = 2000
# Rebuilding packs half-empty pages too, but holds the write lock throughout: a second or two here.
_LARGEST_REBUILT = 128 * 2**20


USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size"
    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


def used_bytes(db: sqlite3.Connection) -> int:
    return int(db.execute(USED_BYTES).fetchone()[0])


def compact(file: SqliteFile) -> None:
    """In short steps, so that a run which is writing to the store goes on."""
    if (file.read(used_bytes) or 0) <= _LARGEST_REBUILT:
        _rebuild(file)
    while free_pages := file.read(lambda db: db.execute("PRAGMA freelist_count").fetchone()[0]):
        with file.transaction() as db:
            # Python steps this pragma once, and each step frees one page.
            for _ in range(min(free_pages, _PAGES_PER_STEP)):
                db.execute("PRAGMA incremental_vacuum(1)")
            if db.execute("PRAGMA freelist_count").fetchone()[0] >= free_pages:
                break
        time.sleep(TURN_SECONDS)
    file.empty_log()


def pack(file: SqliteFile, max_bytes: int) -> None:
    if (file.read(used_bytes) or 0) > max(max_bytes, _LARGEST_REBUILT):
        _rebuild(file)
        file.empty_log()


def _rebuild(file: SqliteFile) -> None:
    # Pruning a full disk must not fail for want of the room that rebuilding takes.
    with file.writer() as db, suppress(sqlite3.OperationalError):
        db.execute("VACUUM")


def shortlist(db: sqlite3.Connection, search: Search, wanted: int, namespace: str) -> Shortlist:
    """The entries whose sketches are nearest to `wanted`, searched from the newest."""
    rows = db.execute(
        "SELECT id, sketch, namespace = ? FROM entries WHERE created_at <= ?"
        " ORDER BY created_at DESC",
        (namespace, search.made_by),
    )
    near: list[tuple[int, int]] = []
    twins: list[int] = []
    searched, is_complete = 0, True
    while batch := rows.fetchmany(ALWAYS_SEARCHED if not searched else 5000):
        if search.is_over(searched):
            is_complete = False
            break
        searched += len(batch)
        near += [
            ((int.from_bytes(bits) ^ wanted).bit_count(), -row)
            for row, bits, is_ours in batch
            if is_ours and bits
        ]
        near = heapq.nsmallest(SHORTLIST + 1, near)  # One may be the entry that is asked about.
        twins += [
            row
            for row, bits, is_ours in batch
            if not is_ours and bits and int.from_bytes(bits) == wanted
        ]
    rows.close()
    keys = [
        db.execute("SELECT key FROM entries WHERE id = ?", (row,)).fetchone()[0]
        for row in [-row for _, row in near] + twins[:TWINS]
    ]
    return Shortlist([LmCacheKey(key) for key in keys if key != search.key], searched, is_complete)
