"""Copying rows into a SQLite store: checked, but not taken apart and made again."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from lmcache.cache.backend.catalog import Taken
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.explain.sketch import SKETCH_BYTES
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite.backend import SqliteBackend
from lmcache.stores.sqlite.reader import WHOLE_COLUMNS
from lmcache.stores.sqlite.rows import Prepared, prepared_from
from lmcache.support.tasks import start_here
from lmcache.support.waiting import result_of, wait
from lmcache.support.workers import giving_way

if TYPE_CHECKING:
    import aiosqlite

T = TypeVar("T")

KEYS_AFTER = "SELECT key FROM entries WHERE +id > ? ORDER BY key"  # It reads only the index.
_ROWS_AFTER = (
    f"SELECT {WHOLE_COLUMNS}, CAST(sketch AS BLOB), key, id FROM entries WHERE id > ? ORDER BY id"
)
_PAGE_ROWS, _PAGE_BYTES, _ROWS_PER_FETCH = 2048, 8 * 2**20, 32


class Page(NamedTuple, Generic[T]):
    """Rows that are new to the target, and what stands for the other entries."""

    ready: list[Prepared]
    others: list[T]


async def write_pages(
    target: SqliteBackend, pages: AsyncIterator[Page[T]]
) -> AsyncGenerator[Taken[T], None]:
    """The next page is read while one is written."""

    async def next_page() -> Page[T] | None:
        return await anext(pages, None)

    page = await next_page()
    while page:
        reading = start_here(next_page()).done
        try:
            written = await target.writing(target.restore, page.ready, False)
            yield Taken(written, len(page.ready) - written, page.others)
        finally:
            await wait(reading)
        page = await result_of(reading)


async def rows_after(last_id: int, db: "aiosqlite.Connection") -> list[Any]:
    """The next page. Each row ends with its key and its id."""
    page: list[Any] = []
    size = 0
    async with db.execute(_ROWS_AFTER, (last_id,)) as cursor:
        while len(page) < _PAGE_ROWS and size < _PAGE_BYTES:
            if not (rows := list(await cursor.fetchmany(_ROWS_PER_FETCH))):
                break
            page += rows
            size += sum(len(row[1] or b"") + len(row[4] or b"") for row in rows)
    return page


def sort_out(source: SqliteBackend, target: SqliteBackend, page: list[Any]) -> Page[LmCacheKey]:
    there = target.present([row[-2] for row in page])
    ready, others = [], []
    for row in giving_way(page):
        key = LmCacheKey(row[-2])
        if key not in there and (prepared := _prepared(source, key, row)):
            ready.append(prepared)
        else:
            others.append(key)
    return Page(ready, others)


def _prepared(source: SqliteBackend, key: LmCacheKey, row: Any) -> Prepared | None:
    _, body, outline, outline_checksum, lines, sketch, *_ = row
    with suppress(DamagedEntryError, NewerEntryError, ValueError):
        entry = source.answer_in(key, row)
        if entry and outline is None and outline_checksum is None:
            return prepared_from(key, entry, body, None)
        if entry and outline is not None and sketch and len(sketch) == SKETCH_BYTES:
            request = sqlite_requests.as_stored(outline, outline_checksum, lines, sketch)
            return prepared_from(key, entry, body, request)
    return None
