"""Moving entries between stores and files, a batch at a time, with their age and TTL."""

import time
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Catalog, Found
from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.manage import jsonl
from lmcache.manage.progress import Progress
from lmcache.support.waiting import STEPS_PER_TURN, pacer, result_of, wait
from lmcache.support.workers import in_thread

T = TypeVar("T")

_BATCH_ENTRIES = 250
# Reading takes time in step with size, so this keeps a batch of huge entries small.
_BATCH_SECONDS = 0.1

Faults = dict[LmCacheKey, str]
Entries = AsyncIterator[LmCacheEntry]


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """`present` entries were in the target already. For `conflicts` it kept another answer.

    `expired` entries were left out: the target drops those, or has a live answer for the key.
    `faults` says, by key, what could not be carried over whole.
    """

    written: int
    present: int = 0
    conflicts: int = 0
    expired: int = 0
    faults: Mapping[LmCacheKey, str]


async def export_entries(
    store: LmCacheStore, file: jsonl.File, *, progress: Progress | None = None
) -> Transfer:
    """Writes every entry as a line of JSON, to a path or to a file that is open for bytes."""
    catalog = catalog_of(store)
    total = await catalog.count() if progress else 0
    faults: Faults = {}
    written = 0
    with jsonl.writing(file) as stream:
        async for batch in _batches(_entries_of(catalog, faults)):
            lines = (dump_entry(entry) + b"\n" for entry in batch)
            await _in_thread(stream.writelines, lines)
            written += len(batch)
            if progress:
                progress(written, total)
    return Transfer(written=written, faults=faults)


async def import_entries(
    store: LmCacheStore,
    file: jsonl.File,
    *,
    replace: bool = False,
    progress: Progress | None = None,
) -> Transfer:
    """Adds the entries of an export. If a line is broken, it raises before writing any."""
    target = catalog_of(store)
    with ExitStack() as closing:
        reader = await _in_thread(jsonl.Reader, file, closing)

        async def entries() -> Entries:
            for entry in reader.entries():
                yield entry

        total = 0
        async for batch in _batches(entries()):
            total += len(batch)
            if progress:
                progress(0, total)
        return await _restore(target, entries, total, {}, replace, progress)


async def copy(
    source: LmCacheStore,
    target: LmCacheStore,
    *,
    replace: bool = False,
    progress: Progress | None = None,
) -> Transfer:
    """Adds the entries of `source` to `target`, whose own live answers stay unless `replace`."""
    origin, destination = catalog_of(source), catalog_of(target)
    if origin.store_id == destination.store_id:
        raise ValueError(f"{origin.location} is both the source and the target")
    total = await origin.count() if progress else 0
    faults: Faults = {}
    return await _restore(
        destination, lambda: _entries_of(origin, faults), total, faults, replace, progress
    )


async def _in_thread(job: Callable[..., T], *arguments: object) -> T:
    work = in_thread(job, *arguments)
    try:
        return await result_of(work)
    except BaseException:
        await wait(work)  # The file must not be closed beneath it.
        raise


async def _entries_of(catalog: Catalog, faults: Faults) -> Entries:
    async for key, entry, fault in catalog.scan():
        if fault:
            faults[key] = f"{fault}; left out"
        if isinstance(fault, DamagedEntryError):  # Its answer may be whole, and was paid for.
            async for found in catalog.read_many([key], full=False):
                if entry := found.entry:
                    faults[key] = f"{fault}; its answer was saved"
        if entry:
            yield entry


async def _batches(entries: Entries) -> AsyncIterator[list[LmCacheEntry]]:
    batch, until = [], time.monotonic() + _BATCH_SECONDS
    async for entry in entries:
        batch.append(entry)
        if len(batch) == _BATCH_ENTRIES or time.monotonic() > until:
            yield batch
            await pacer.take(STEPS_PER_TURN)
            batch, until = [], time.monotonic() + _BATCH_SECONDS
    if batch:
        yield batch


async def _restore(
    target: Catalog,
    entries: Callable[[], Entries],
    total: int,
    faults: Faults,
    replace: bool,
    progress: Progress | None,
) -> Transfer:
    await _check_room(target, entries, replace)
    done = written = present = conflicts = expired = 0
    async for batch in _batches(entries()):
        merge = await _Merge.of(target, batch, replace)
        for group, replaces in ((merge.new, False), (merge.replacing, True)):
            if group:
                count = await target.restore(list(group.values()), replace=replaces)
                dropped = await _count_dropped(target, group)
                written += count - dropped
                expired += dropped
                present += len(group) - count  # A running program got there first.
        present += merge.present
        conflicts += merge.conflicts
        expired += merge.expired
        faults |= merge.faults
        done += len(batch)
        if progress:
            progress(done, total)
    return Transfer(
        written=written, present=present, conflicts=conflicts, expired=expired, faults=faults
    )


async def _count_dropped(target: Catalog, given: dict[LmCacheKey, LmCacheEntry]) -> int:
    """Some stores, such as Redis, do not keep an entry that has expired."""
    keys = [key for key, entry in given.items() if entry.is_expired(time.time())]
    return len(keys) - len([found async for found in target.read_many(keys, full=False)])


async def _check_room(target: Catalog, entries: Callable[[], Entries], replace: bool) -> None:
    room = await target.room()
    if room is None:
        return
    needed = 0
    counted: set[Hashable] = set()
    async for batch in _batches(entries()):
        merge = await _Merge.of(target, batch, replace)
        needed += await target.growth([*merge.new.values(), *merge.replacing.values()], counted)
    if needed > max(room, 0):
        raise LmCacheError(
            f"{target.location} has room for {max(room, 0):,} more bytes, and these entries take "
            f"{needed:,}; nothing was written: use a SQLite store, or one with a larger max_bytes"
        )


class _Merge:
    """Sorts a batch of entries by what the target has under their keys."""

    def __init__(self) -> None:
        self.new: dict[LmCacheKey, LmCacheEntry] = {}
        self.replacing: dict[LmCacheKey, LmCacheEntry] = {}
        self.present = self.conflicts = self.expired = 0
        self.faults: Faults = {}

    @staticmethod
    async def of(target: Catalog, batch: list[LmCacheEntry], replace: bool) -> "_Merge":
        keys = [LmCacheKey(entry.key) for entry in batch]
        stored = {found.key: found async for found in target.read_many(keys)}
        merge = _Merge()
        for key, entry in zip(keys, batch, strict=True):
            if merge._takes(key, entry, stored.get(key), replace):
                stored[key] = Found(key, entry)  # A file may have a key twice.
        return merge

    def _takes(
        self, key: LmCacheKey, entry: LmCacheEntry, found: Found | None, replace: bool
    ) -> bool:
        if found is None:
            self.new[key] = entry
            return True
        if isinstance(found.fault, NewerEntryError):
            self.faults[key] = f"{found.fault}; left as it is"
            return False
        if there := found.entry:
            # As bytes, since an answer that holds NaN does not equal itself.
            is_same = dump_entry(there, request=False) == dump_entry(entry, request=False)
            is_live, was_live = (not each.is_expired(time.time()) for each in (entry, there))
            if was_live and not is_live:
                self.expired += 1
                return False
            if is_same or not (replace or (is_live and not was_live)):
                agrees = is_same or there.response == entry.response
                self.present += agrees
                self.conflicts += not agrees
                return False
        self.replacing[key] = entry
        return True
