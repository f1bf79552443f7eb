"""A search of a store, a page at a time."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from lmcache.cache.backend.catalog import Filter, Found
from lmcache.cache.store import LmCacheStore
from lmcache.manage.browse import find_entries
from lmcache.view.paging import ROWS, Page
from lmcache.view.previews import Preview, preview_of


class Query(NamedTuple):
    """One page of the entries of a store that match."""

    store: LmCacheStore
    wanted: Filter
    text: str
    page: int


class Row(NamedTuple):
    """An entry, or else why it cannot be read."""

    key: str
    entry: Preview | None
    fault: str


class Searcher:
    """Goes on from the last page where it can: a store with no index is read whole to start."""

    def __init__(self) -> None:
        self._paused: dict[Query, tuple[Row, AsyncIterator[Found]]] = {}

    async def page(self, query: Query) -> Page[Row]:
        store, wanted, text, number = query
        if paused := self._paused.pop(query, None):
            rows, found = [paused[0]], paused[1]
        else:
            rows, found = [], find_entries(store, wanted, text, skip=(number - 1) * ROWS)
        async for key, entry, fault in found:
            row = Row(key, preview_of(entry, text) if entry else None, str(fault or ""))
            if len(rows) == ROWS:
                self._paused = {query._replace(page=number + 1): (row, found)}
                return Page(rows, number, None)
            rows.append(row)
        return Page(rows, number, number)
