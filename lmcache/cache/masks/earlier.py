"""Entries that were stored before a mask was chosen, and that it makes the answer to a request."""

import time
from collections.abc import AsyncIterator, Hashable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from lmcache.cache.backend.catalog import Catalog, Filter, Found
from lmcache.cache.entry import LmCacheEntry, Masking
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.reuse import identify_entry
from lmcache.support.process import LOCK, on_fork, process_id
from lmcache.support.waiting import STEPS_PER_TURN, pacer, promise, wait

_ALWAYS_READ = 1000
_BATCH = 100
_STALLED_SECONDS = 5.0
_STORES_REMEMBERED = 8


class _Row(NamedTuple):
    identity: bytes
    made: float
    sample: int
    is_filed: bool  # Under the key that these masks give it.


# A key's request never changes. Without this, each test of a suite would read the whole store.
_rows: dict[Hashable, dict[LmCacheKey, _Row | None]] = {}
on_fork(in_child=_rows.clear)


class EarlierEntries:
    """One engine's index of them, made at its first masked miss.

    `last_run` has the keys of the run before, in the order asked. Those come first, and then the
    newest, so that a run goes on from the one that it follows.
    """

    def __init__(self) -> None:
        self.last_run: Sequence[str] = ()
        self._index: dict[bytes, list[tuple[LmCacheKey, int]]] = {}
        self._given: dict[str, LmCacheKey] = {}
        self._taken: set[str] = set()
        self._reading: tuple[str, Future[None]] | None = None
        self._read = 0

    async def index(self, catalog: Catalog, masks: Masks, seconds: float) -> None:
        """Calls that miss together share one reading. Past `seconds`, the rest is left unread."""
        done = promise()
        with LOCK:
            if self._reading is None or self._reading[0] != process_id():
                self._reading = process_id(), done
            shared = self._reading[1]
        if shared is not done:
            seen = -1
            while seen < self._read and not shared.done():  # Its reader's loop may be blocked.
                seen = self._read
                await wait(shared, _STALLED_SECONDS)
            return
        try:
            self._index = _by_identity(await self._read_rows(catalog, masks, seconds))
        except BaseException:
            self._reading = None
            raise
        finally:
            done.set_result(None)

    def __bool__(self) -> bool:
        return bool(self._index)

    def take(self, identity: bytes, key: str, sample: int, is_repeat: bool) -> LmCacheKey | None:
        """The entry for the call whose masked key is `key`. No two repeats get the same.

        Requests that now are repeats of each other were each stored as a first sample.
        """
        with LOCK:
            if key not in self._given:
                rows = [row for row in self._index.get(identity, ()) if row[0] not in self._taken]
                fitting = [each for each, its_sample in rows if its_sample == sample]
                if not (fitting := fitting or [each for each, _ in rows if is_repeat]):
                    return None
                self._given[key] = fitting[0]
                self._taken.add(fitting[0])
            return self._given[key]

    def note_served(self, key: str) -> None:
        """An entry that a repeat has had by its exact key is no other repeat's."""
        self._taken.add(key)

    async def _read_rows(
        self, catalog: Catalog, masks: Masks, seconds: float
    ) -> list[tuple[LmCacheKey, int, _Row]]:
        known = _rows_of((catalog.store_id, masks.names, masks.field_names, masks.root))
        asked = {LmCacheKey(key): None for key in self.last_run}
        order = {key: place for place, key in enumerate(asked)}
        present: list[LmCacheKey] = []
        deadline, started_at = time.monotonic() + seconds, self._read
        async for keys in _batches(catalog, list(asked)):
            is_of_last_run = keys[0] in order and len(present) < len(order)
            has_had_its_share = self._read - started_at >= _ALWAYS_READ and not is_of_last_run
            if has_had_its_share and time.monotonic() > deadline:
                break
            present += keys
            async for found in catalog.read_many([key for key in keys if key not in known]):
                known[found.key] = _row_of(found, masks)
                self._read += 1
                await pacer.take(STEPS_PER_TURN)
        rows = ((key, known.get(key)) for key in dict.fromkeys(present))
        return [(key, order.get(key, len(order)), row) for key, row in rows if row]


def _rows_of(name: Hashable) -> dict[LmCacheKey, _Row | None]:
    with LOCK:
        _rows[name] = rows = _rows.pop(name, {})
        if len(_rows) > _STORES_REMEMBERED:
            del _rows[next(iter(_rows))]
    return rows


async def _batches(catalog: Catalog, first: list[LmCacheKey]) -> AsyncIterator[list[LmCacheKey]]:
    for start in range(0, len(first), _BATCH):
        yield first[start : start + _BATCH]
    async for keys in catalog.newest(Filter()) if catalog.has_index else catalog.key_batches():
        for start in range(0, len(keys), _BATCH):
            yield keys[start : start + _BATCH]


def _row_of(found: Found, masks: Masks) -> _Row | None:
    entry = found.entry
    if not (entry and entry.request and (identified := identify_entry(entry, masks))):
        return None
    masked, filed = identified.masked, entry.masks or Masking()
    is_filed = (masked.names, set(masked.ignored)) == (filed.names, set(filed.fields))
    if is_filed and not entry.masks:
        return None
    return _Row(identified.identity, _made(entry), entry.request.get("sample", 0), is_filed)


def _made(entry: LmCacheEntry) -> float:
    return entry.created_at.timestamp()


def _by_identity(
    rows: list[tuple[LmCacheKey, int, _Row]],
) -> dict[bytes, list[tuple[LmCacheKey, int]]]:
    copied = {(row.identity, row.made) for *_, row in rows if row.is_filed}  # A copy keeps its age.
    index: dict[bytes, list[tuple[LmCacheKey, int]]] = {}
    for key, _, row in sorted(rows, key=lambda each: (each[1], -each[2].made)):
        if (row.identity, row.made) not in copied:
            index.setdefault(row.identity, []).append((key, row.sample))
    return index
