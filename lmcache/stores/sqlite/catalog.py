"""The catalog of a SQLite store, answered from its columns without parsing any entry."""

import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from math import inf
from typing import Any, TypeVar

from lmcache.cache.backend.catalog import Filter, Found, Inventory
from lmcache.cache.backend.search import Search, Shortlist
from lmcache.cache.backend.totals import Row, Sum, Totals
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.canonical import digests_only
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite import upkeep as sqlite_upkeep
from lmcache.stores.sqlite.backend import SqliteBackend, label, prepare
from lmcache.stores.sqlite.upkeep import used_bytes

T = TypeVar("T")

# What the columns and indexes of an entry, and of a link of its request, add to their text.
_ENTRY_BYTES, _LINK_BYTES = 450, 130
_FIRST_PAGE, _LARGEST_PAGE = 50, 50_000
_FIGURES = ("1", "(usd NOT NULL)", "llm_calls", "input_tokens", "output_tokens", "seconds", "usd")

_TOTALS = f"""
SELECT provider, model, role, min(created_at), max(created_at), total(expires_at <= ?),
    total(size + {_ENTRY_BYTES}),
    {", ".join(f"total({figure})" for figure in _FIGURES)},
    {", ".join(f"total(count * {figure})" for figure in _FIGURES)}
FROM entries INDEXED BY entries_by_age LEFT JOIN hits ON entry = id GROUP BY provider, model, role
"""

_NEWEST = """
SELECT key, created_at, id FROM entries INDEXED BY entries_by_age
WHERE created_at BETWEEN :made_from AND :made_by AND (created_at, id) < (:made_by, :before_id)
    AND provider = ifnull(:provider, provider) AND model = ifnull(:model, model)
    AND role IS ifnull(:role, role) AND ({text})
ORDER BY created_at DESC, id DESC LIMIT :limit
"""

# A provider's own reply may hold the text in pieces, or with its characters escaped.
_MAY_HOLD_TEXT = r"""
CAST(body AS TEXT) {operator} :text OR CAST(outline AS TEXT) {operator} :text
OR (CAST(outline AS TEXT) GLOB '*"url":*'
    AND (CAST(body AS TEXT) GLOB '*data:*' OR CAST(body AS TEXT) GLOB '*\\u*'))
OR link IN (
    WITH RECURSIVE holding AS (
        SELECT id FROM links
        WHERE text IN (SELECT id FROM texts WHERE CAST(body AS TEXT) {operator} :text)
        UNION SELECT links.id FROM holding JOIN links ON parent = holding.id
    ) SELECT id FROM holding
)
"""


class SqliteCatalog(StoreCatalog):
    backend: SqliteBackend
    counts_hits = True
    empty_bytes = 96 * 1024  # Each table and index has a root page, and a last one part full.

    async def _read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        return await self.backend.reading(self.backend.file.read, work)

    async def _query(self, query: str, parameters: Any = ()) -> list[Any]:
        return await self._read(lambda db: db.execute(query, parameters).fetchall()) or []

    async def count(self) -> int:
        return sum(count for (count,) in await self._query("SELECT count(*) FROM entries"))

    async def inventory(self) -> Inventory:
        rows = await self._query(
            "SELECT key, created_at, ifnull(expires_at, ?), provider, model, role, size, 0,"
            " llm_calls, input_tokens, output_tokens, seconds, usd FROM entries ORDER BY id DESC",
            (inf,),
        )
        return Inventory([Row(LmCacheKey(key), *rest) for key, *rest in rows], [])

    async def totals(self, now: float) -> tuple[list[Totals], int]:
        await self.backend.writing(self.backend.file.write_hits)
        rows = await self._query(_TOTALS, (now,))
        # Each group is given its share of the file.
        file_bytes = await self._query(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        scale = file_bytes[0][0] / sum(row[6] for row in rows) if rows else 0
        return [
            Totals._make(
                (*row[:5], round(row[5]), round(row[6] * scale), Sum(*row[7:14]), Sum(*row[14:]))
            )
            for row in rows
        ], 0

    async def newest(self, wanted: Filter, text: str = "") -> AsyncIterator[list[LmCacheKey]]:
        operator, pattern = _pattern_for(text)
        query = _NEWEST.format(text=_MAY_HOLD_TEXT.format(operator=operator) if text else "true")
        given: dict[str, Any] = {
            name: label(value) if isinstance(value, str) else value
            for name, value in vars(wanted).items()
        }
        given |= {"text": pattern, "before_id": inf, "limit": _FIRST_PAGE}
        while rows := await self._query(query, given):
            yield [LmCacheKey(key) for key, *_ in rows]
            if len(rows) < given["limit"]:
                return
            limit = min(given["limit"] * 8, _LARGEST_PAGE)
            given |= {"made_by": rows[-1][1], "before_id": rows[-1][2], "limit": limit}

    async def sizes(self, rows: Sequence[Row]) -> list[int]:
        def weigh(db: sqlite3.Connection) -> list[int]:
            sizes = _added_bytes(db, [row.key for row in rows])
            scale = max(1, (used_bytes(db) - self.empty_bytes) / max(1, sum(sizes)))
            return [round(size * scale) for size in sizes]

        return await self._read(weigh) or [0] * len(rows)

    async def check(self) -> list[str]:
        def findings(db: sqlite3.Connection) -> list[str]:
            try:
                return [text for (text,) in db.execute("PRAGMA integrity_check(1)") if text != "ok"]
            except sqlite3.DatabaseError as error:
                return [str(error)]

        return [
            f"{self.location} is corrupt ({finding.splitlines()[-1]}); copy it to a new store"
            for finding in await self._read(findings) or []
        ]

    def _load_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        """One bad page must not keep the other entries from being checked or saved."""
        for attempt in (keys, keys[:1]):
            try:
                return super()._load_some(attempt, full)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
        return [
            Found(keys[0], None, self.backend.damaged(keys[0], "its part of the file is corrupt"))
        ]

    def exists(self) -> bool:
        return self.backend.file.exists()

    def _size_of(self, key: LmCacheKey) -> int:
        query = "SELECT length(body) + ifnull(length(outline), 0) FROM entries WHERE key = ?"
        return int((self.backend.file.row(query, (key,)) or [0])[0])

    def _size_for(self, entry: LmCacheEntry) -> int:
        return prepare(entry.key, entry).own_size  # At least: `_restore` holds the exact limit.

    def _room(self) -> int | None:
        return self.backend.retention.max_bytes and self.backend.retention.max_bytes - (
            self.backend.file.read(used_bytes) or 0
        )

    def _compact(self) -> None:
        if self.backend.file.exists():
            sqlite_upkeep.compact(self.backend.file)

    async def shortlist(self, search: Search) -> Shortlist:
        record = (
            search.record if self.backend.retention.keep_requests else digests_only(search.record)
        )
        wanted, namespace = sqlite_requests.split(record).sketch, label(search.namespace)
        found = await self.backend.reading(
            self.backend.file.read,
            lambda db: sqlite_upkeep.shortlist(db, search, wanted, namespace),
        )
        return found or Shortlist([], 0, True)

    def _restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        return self.backend.restore(entries, replace)


def _pattern_for(text: str) -> tuple[str, str]:
    """Matches, in either case, the longest stretch of `text` that JSON is sure to keep as it is."""
    # The brackets and line ends that readable text puts between parts are not stored.
    stretch = max(re.split(r'[\x00-\x1f"\\/()\[\]*?{},:\ud800-\udfff]', text), key=len)
    stretch = stretch.strip()[:1000]
    if stretch.isascii():
        return "LIKE", f"%{stretch}%"  # Its own wildcards only let more through.
    return "GLOB", "*" + "".join(
        f"[{c}{c.lower()}{c.upper()}]" if c.isalpha() else c for c in stretch
    ) + "*"


def _added_bytes(db: sqlite3.Connection, keys: list[LmCacheKey]) -> list[int]:
    """A message that several entries share counts for the first of them."""
    entries = {
        key: (size, link)
        for key, size, link in db.execute(
            "SELECT key, length(body) + ifnull(length(outline), 0), link FROM entries"
        )
    }
    links = {link: rest for link, *rest in db.execute("SELECT id, parent, text FROM links")}
    texts = dict(db.execute("SELECT id, length(body) FROM texts"))
    sizes = []
    for key in keys:
        size, link = entries.get(key, (0, None))
        while link in links:
            link, text = links.pop(link)
            size += _LINK_BYTES + texts.pop(text, 0)
        sizes.append(size + _ENTRY_BYTES)
    return sizes
