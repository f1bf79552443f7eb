"""The catalog of a SQLite store, answered from its columns without parsing any entry."""

import sqlite3
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from lmcache.cache.backend.catalog import Catalog, Filter, Found, Inventory, Taken
from lmcache.cache.backend.search import Search, Shortlist
from lmcache.cache.backend.totals import NO_HIT, Row, Sum, Totals
from lmcache.cache.cut_entry import CutEntry
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.keys.canonical import digests_only
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.sqlite import copying, importing, queries
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite import upkeep as sqlite_upkeep
from lmcache.stores.sqlite.backend import SqliteBackend
from lmcache.stores.sqlite.busy import error_code
from lmcache.stores.sqlite.copying import Page
from lmcache.stores.sqlite.reader import WHOLE_COLUMNS
from lmcache.stores.sqlite.rows import Prepared, label, prepare
from lmcache.stores.sqlite.scan import Scan, Work
from lmcache.stores.sqlite.schema import HAS_LAST_HITS
from lmcache.stores.sqlite.upkeep import USED_BYTES, used_bytes

if TYPE_CHECKING:
    import aiosqlite

T = TypeVar("T")

_FIRST_PAGE, _LARGEST_PAGE = 50, 50_000
_PAGE_SECONDS = 0.05


class SqliteCatalog(StoreCatalog):
    """Scans go through aiosqlite. Reads by key, and a miss's shortlist, use the backend's own."""

    backend: SqliteBackend
    counts_hits = has_index = True
    empty_bytes = 100 * 1024  # Each table and index has a root page, and a last one part full.

    async def _scan(self, work: Work[T]) -> T | None:
        """What `work` makes of one snapshot, or None if there is no database yet."""
        file = self.backend.file
        scan = Scan(file.path, work)

        def run() -> T | None:
            mode = file.scan_mode()
            return scan.run(mode) if mode else None

        try:
            return await self.backend.scanning(run)
        finally:
            scan.abandon()

    async def _query(self, query: str, parameters: Any = ()) -> list[Any]:
        return await self._scan(lambda db: _fetch(db, query, parameters)) or []

    async def _write_hits(self) -> None:
        await self.backend.writing(self.backend.file.write_hits)

    async def count(self) -> int:
        return sum(count for (count,) in await self._query("SELECT count(*) FROM entries"))

    async def scan(self) -> AsyncIterator[Found]:
        after = ""
        try:
            while page := await self._scan(partial(self._page_after, after)):
                for found in page:
                    yield found
                after = page[-1].key
        except LmCacheError as error:
            if not _is_corrupt(error.__cause__):
                raise
            async for found in super().scan():  # By key, which gets past a bad page.
                if found.key > after:
                    yield found

    async def _page_after(self, after: str, db: "aiosqlite.Connection") -> list[Found]:
        query = f"SELECT {WHOLE_COLUMNS}, key FROM entries WHERE key > ? ORDER BY key"
        page: list[Found] = []
        until = time.monotonic() + _PAGE_SECONDS
        async with db.execute(query, (after,)) as cursor:
            while (not page or time.monotonic() < until) and (rows := await cursor.fetchmany(8)):
                for row in rows:
                    key = LmCacheKey(row[-1])
                    page.append(self._found(key, partial(self.backend.whole_entry, key, row)))
        return page

    async def inventory(self) -> Inventory:
        async def read(db: "aiosqlite.Connection") -> Inventory:
            has_times = await _fetch(db, HAS_LAST_HITS)
            query = queries.ROWS.format(
                last_hit=queries.LAST_HIT if has_times else queries.UNTIMED_HIT
            )
            given = {"never": inf, "no_hit": NO_HIT, "now": time.time()}
            rows = [Row(LmCacheKey(key), *rest) for key, *rest in await _fetch(db, query, given)]
            absurd = [LmCacheKey(key) for (key,) in await _fetch(db, queries.ABSURD)]
            why = "it has a figure that is out of range"
            return Inventory(rows, [Found(k, None, self.backend.damaged(k, why)) for k in absurd])

        await self._write_hits()
        return await self._scan(read) or Inventory([], [])

    async def totals(self, now: float) -> tuple[list[Totals], int]:
        async def read(db: "aiosqlite.Connection") -> tuple[list[Totals], int]:
            rows = await _fetch(db, queries.TOTALS, (now,))
            ((file_bytes, entries),) = await _fetch(db, queries.FILE_BYTES_AND_ENTRIES)
            scale = file_bytes / max(1, sum(row[6] for row in rows))  # Each group has its share.
            groups = [
                Totals._make(
                    (*r[:5], round(r[5]), round(r[6] * scale), Sum(*r[7:14]), Sum(*r[14:]))
                )
                for r in rows
            ]
            return groups, entries - round(sum(group.paid.answers for group in groups))

        await self._write_hits()
        return await self._scan(read) or ([], 0)

    async def newest(self, wanted: Filter, text: str = "") -> AsyncIterator[list[LmCacheKey]]:
        operator, pattern = queries.pattern_for(text)
        query = queries.NEWEST.format(
            text=queries.MAY_HOLD_TEXT.format(operator=operator) if text else "true"
        )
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
        async def weigh(db: "aiosqlite.Connection") -> list[int]:
            sizes = await _added_bytes(db, [row.key for row in rows])
            ((used,),) = await _fetch(db, USED_BYTES)
            scale = max(1, (used - self.empty_bytes) / max(1, sum(sizes)))
            return [round(size * scale) for size in sizes]

        return await self._scan(weigh) or [0] * len(rows)

    async def check(self) -> list[str]:
        try:
            findings = [text for (text,) in await self._query("PRAGMA integrity_check(1)")]
        except LmCacheError as error:
            if not _is_corrupt(error.__cause__):
                raise
            findings = [str(error.__cause__)]
        return [
            f"{self.location} is corrupt ({finding.splitlines()[-1]}); copy it to a new store"
            for finding in findings
            if finding != "ok"
        ]

    def _load_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        """One bad page must not keep the other entries from being checked or saved."""
        for attempt in (keys, keys[:1]):
            try:
                if len(attempt) > 1 and not self.backend.present(attempt):
                    return [Found(key, None) for key in attempt]
                return super()._load_some(attempt, full)
            except sqlite3.DatabaseError as error:
                if not _is_corrupt(error):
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
        return prepare(LmCacheKey(entry.key), entry).own_size  # At least: `restore` is exact.

    def _room(self) -> int | None:
        return self.backend.retention.max_bytes and self.backend.retention.max_bytes - (
            self.backend.file.read(used_bytes) or 0
        )

    def _compact(self) -> None:
        if self.backend.file.exists():
            sqlite_upkeep.compact(self.backend.file)

    async def pack(self, max_bytes: int) -> None:
        await self.backend.writing(sqlite_upkeep.pack, self.backend.file, max_bytes)

    async def shortlist(self, search: Search) -> Shortlist:
        record = (
            search.record if self.backend.retention.keep_requests else digests_only(search.record)
        )
        wanted = int.from_bytes(sqlite_requests.split(record).sketch)
        namespace = label(search.namespace)
        found = await self.backend.reading(
            self.backend.file.read,
            lambda db: sqlite_upkeep.shortlist(db, search, wanted, namespace),
        )
        return found or Shortlist([], 0, True)

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        def prepare_all() -> list[Prepared]:
            as_kept = self.backend.retention.as_kept
            return [prepare(LmCacheKey(entry.key), as_kept(entry)) for entry in entries]

        # On two threads, so that the next batch is prepared while this one is written.
        prepared = await self.backend.scanning(prepare_all)
        return await self.backend.writing(self.backend.restore, prepared, replace)

    def take_from(self, source: Catalog) -> AsyncGenerator[Taken[LmCacheKey], None] | None:
        if not (self._keeps_all() and isinstance(source, SqliteCatalog)):
            return None
        return copying.write_pages(self.backend, self._pages_of(source))

    def take_cut(self, entries: Iterator[CutEntry]) -> AsyncGenerator[Taken[CutEntry], None] | None:
        pages = importing.pages_of(entries, self.backend)
        return copying.write_pages(self.backend, pages) if self._keeps_all() else None

    def _keeps_all(self) -> bool:
        return self.backend.retention.keep_requests and self.backend.retention.max_bytes is None

    async def _pages_of(self, source: "SqliteCatalog") -> AsyncIterator[Page[LmCacheKey]]:
        last_id = -(2**63)
        try:
            while rows := await source._scan(partial(copying.rows_after, last_id)):
                last_id = rows[-1][-1]
                yield await self.backend.scanning(
                    copying.sort_out, source.backend, self.backend, rows
                )
        except LmCacheError as error:
            if not _is_corrupt(error.__cause__):
                raise
            keys = await source._query(copying.KEYS_AFTER, (last_id,))
            yield Page([], [LmCacheKey(key) for (key,) in keys])


async def _fetch(db: "aiosqlite.Connection", query: str, parameters: Any = ()) -> list[Any]:
    return list(await db.execute_fetchall(query, parameters))


def _is_corrupt(error: BaseException | None) -> bool:
    return isinstance(error, Exception) and error_code(error) == sqlite3.SQLITE_CORRUPT


async def _added_bytes(db: "aiosqlite.Connection", keys: list[LmCacheKey]) -> list[int]:
    """A message that several entries share counts for the first of them."""
    own = "SELECT key, length(body) + ifnull(length(outline), 0), link FROM entries"
    entries = {key: (size, link) for key, size, link in await _fetch(db, own)}
    links = {link: rest for link, *rest in await _fetch(db, "SELECT id, parent, text FROM links")}
    texts = dict(await _fetch(db, "SELECT id, length(body) FROM texts"))
    sizes = []
    for key in keys:
        size, link = entries.get(key, (0, None))
        while link in links:
            link, text = links.pop(link)
            size += queries.LINK_BYTES + texts.pop(text, 0)
        sizes.append(size + queries.ENTRY_BYTES)
    return sizes
