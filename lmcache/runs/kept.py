"""Kept answers: copies of those that a run got and its store may replace, drop or never have.

They are entries without requests, in a SQLite store of their own, under keys that begin as their
own keys do and end with which answer they are.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from blake3 import blake3

from lmcache.cache.backend import backend_of, catalog_of
from lmcache.cache.backend.catalog import Catalog
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.runs.record import RecordedCall
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import WORKSPACE_FOLDER, repo_root
from lmcache.stores.exported import ExportedLmCache
from lmcache.stores.sqlite.store import FILE_NAME, SqliteLmCache
from lmcache.support.memo import cached_property

_SHARED_DIGITS = 48
_MAX_BYTES = 2**30
_KEYS_PER_BATCH = 500


def answer_id(entry: LmCacheEntry) -> str:
    """Tells apart the answers that one key has had: the microsecond at which this was made."""
    return answer_made_at(entry.created_at)


def answer_made_at(made: datetime) -> str:
    """Not from its timestamp(): asking the time zone would be a twentieth of a hit."""
    seconds = ((made.toordinal() * 24 + made.hour) * 60 + made.minute) * 60 + made.second
    return hex(seconds * 1_000_000 + made.microsecond)[2:]


def kept_key(key: str, answer: str) -> LmCacheKey:
    return LmCacheKey(key[:_SHARED_DIGITS] + answer.zfill(64 - _SHARED_DIGITS))


def as_kept(entry: LmCacheEntry) -> LmCacheEntry:
    return with_fields(entry, key=kept_key(entry.key, answer_id(entry)), request=None)


def kept_store(store: LmCacheStore) -> BaseStore:
    """Inside an export, beside the store of a workspace or a run_dir, or else in the workspace."""
    location = backend_of(store).location
    if isinstance(store, ExportedLmCache):
        return ExportedLmCache(Path(location), kept=True)
    if isinstance(store, SqliteLmCache) and Path(location).name == FILE_NAME:
        return SqliteLmCache(f"{location}.kept", max_bytes=_MAX_BYTES)
    name = blake3(location.encode("utf-8", "surrogatepass")).hexdigest(8)
    return SqliteLmCache(repo_root(".") / WORKSPACE_FOLDER / f"{name}.kept", max_bytes=_MAX_BYTES)


async def forget(store: LmCacheStore, keys: Iterable[str] | None) -> None:
    """Deletes the answers that are kept for these keys, or for all."""
    async with kept_store(store) as kept:
        catalog = catalog_of(kept)
        if isinstance(kept, ExportedLmCache) or not catalog.exists():
            return
        openings = None if keys is None else {key[:_SHARED_DIGITS] for key in keys}
        going = [key async for key in catalog.keys("")]
        if openings is not None:
            going = [key for key in going if key[:_SHARED_DIGITS] in openings]
        if going:
            await catalog.delete(going)
            await catalog.compact()


class Answers:
    """Finds the very answers that a run's calls got, in its store or among those kept."""

    def __init__(self, store: LmCacheStore) -> None:
        self._store = store
        self.kept = kept_store(store)

    @cached_property
    def catalog(self) -> Catalog:
        return catalog_of(self._store)

    async def of(
        self, calls: Sequence[RecordedCall], *, full: bool = True
    ) -> AsyncIterator[tuple[RecordedCall, LmCacheEntry | None]]:
        """Each call with its entry, or None. A kept answer is given its key's request."""
        for start in range(0, len(calls), _KEYS_PER_BATCH):
            batch = calls[start : start + _KEYS_PER_BATCH]
            keys = list({LmCacheKey(call.key): None for call in batch if call.key and call.answer})
            stored = {key: e async for key, e, _ in self.catalog.read_many(keys, full=full) if e}
            for call in batch:
                entry = stored.get(LmCacheKey(call.key)) if call.key and call.answer else None
                if entry is None or answer_id(entry) != call.answer:
                    request, entry = entry and entry.request, await self.kept_for(call)
                    entry = entry and with_fields(entry, request=request)
                yield call, entry

    async def kept_for(self, call: RecordedCall) -> LmCacheEntry | None:
        if not (call.key and call.answer):
            return None
        entry = await backend_of(self.kept).lookup(kept_key(call.key, call.answer))
        return entry and with_fields(entry, key=LmCacheKey(call.key))

    async def __aenter__(self) -> "Answers":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.kept.aclose()
