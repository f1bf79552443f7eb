"""The lines of an export as rows for a SQLite store, a page at a time."""

import time
from collections.abc import AsyncIterator, Iterator

from lmcache.cache.cut_entry import CutEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.sqlite import requests as sqlite_requests
from lmcache.stores.sqlite.backend import SqliteBackend
from lmcache.stores.sqlite.copying import Page
from lmcache.stores.sqlite.rows import prepared_from
from lmcache.support.workers import giving_way

_PAGE_ROWS = 1500
# Reading takes time in step with size, so a bound on time bounds what is held.
_READ_SECONDS, _PAGE_SECONDS = 0.002, 0.25


async def pages_of(
    entries: Iterator[CutEntry], target: SqliteBackend
) -> AsyncIterator[Page[CutEntry]]:
    page: Page[CutEntry] = Page([], [])
    while any(page := await target.scanning(_next_page, entries, target, page)):
        yield page


def _next_page(
    entries: Iterator[CutEntry], target: SqliteBackend, unwritten: Page[CutEntry]
) -> Page[CutEntry]:
    # Of two entries with one key, the later must be compared with the earlier.
    taken: set[str] = {row.key for row in unwritten.ready}
    page: Page[CutEntry] = Page([], [])
    until = time.monotonic() + _PAGE_SECONDS
    while read := _read_some(entries):
        keys = [LmCacheKey(entry.answer.key) for entry in read]
        taken |= target.present(keys)
        for key, entry in giving_way(zip(keys, read, strict=True)):
            if key in taken:
                page.others.append(entry)
            else:
                taken.add(key)
                request = None if entry.request is None else sqlite_requests.split(entry.request)
                page.ready.append(prepared_from(key, entry.answer, entry.body, request))
        if len(page.ready) + len(page.others) >= _PAGE_ROWS or time.monotonic() > until:
            break
    return page


def _read_some(entries: Iterator[CutEntry]) -> list[CutEntry]:
    read, until = [], time.monotonic() + _READ_SECONDS
    for entry in entries:
        read.append(entry)
        if time.monotonic() > until:
            break
    return read
