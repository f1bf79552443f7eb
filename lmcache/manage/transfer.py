"""Moving entries between stores and files, a batch at a time, with their age and TTL."""

import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Catalog, Found, Taken
from lmcache.cache.cut_entry import CutEntry
from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.manage import jsonl
from lmcache.manage.progress import Progress
from lmcache.support.tasks import start_here
from lmcache.support.waiting import STEPS_PER_TURN, pacer, result_of, wait
from lmcache.support.workers import in_thread

T = TypeVar("T")

_FIRST_BATCH, _LARGEST_BATCH = 64, 1024
_BATCHES_AT_ONCE = 2  # One is made ready while the other is written.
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

        total = 0
        async for batch in _batches(_each(reader.entries())):
            total += len(batch)
            if progress:
                progress(0, total)
        if steps := target.take_cut(reader.entries()):
            return await _follow(target, steps, _whole, total, {}, replace, progress)
        return await _restore(
            target, lambda: _whole(reader.entries()), total, {}, replace, progress
        )


async def _each(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item


def _whole(entries: Iterable[CutEntry]) -> Entries:
    return _each(entry.whole() for entry in entries)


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
    entries = partial(_entries_of, origin, faults)
    if steps := destination.take_from(origin):
        return await _follow(destination, steps, entries, total, faults, replace, progress)
    return await _restore(destination, entries, total, faults, replace, progress)


async def _follow(
    target: Catalog,
    steps: AsyncGenerator[Taken[T], None],
    entries_of: Callable[[list[T]], Entries],
    total: int,
    faults: Faults,
    replace: bool,
    progress: Progress | None,
) -> Transfer:
    """Counts what a target takes directly, and gives it the rest in the usual way."""
    moved, done = Transfer(written=0, faults=faults), 0
    async with aclosing(steps):
        async for written, present, left in steps:
            moved = _sum(moved, Transfer(written=written, present=present, faults={}))
            entries = partial(entries_of, left)
            moved = _sum(moved, await _restore(target, entries, 0, faults, replace, None))
            done += written + present + len(left)
            if progress:
                progress(done, total)
    return moved


async def _in_thread(job: Callable[..., T], *arguments: object) -> T:
    work = in_thread(job, *arguments)
    try:
        return await result_of(work)
    except BaseException:
        await wait(work)  # The file must not be closed beneath it.
        raise


async def _entries_of(
    catalog: Catalog, faults: Faults, keys: list[LmCacheKey] | None = None
) -> Entries:
    async for key, entry, fault in catalog.scan() if keys is None else catalog.read_many(keys):
        if fault:
            faults[key] = f"{fault}; left out"
        if isinstance(fault, DamagedEntryError):  # Its answer may be whole, and was paid for.
            async for found in catalog.read_many([key], full=False):
                if entry := found.entry:
                    faults[key] = f"{fault}; its answer was saved"
        if entry:
            yield entry


async def _batches(entries: AsyncIterator[T]) -> AsyncIterator[list[T]]:
    batch, most, until = [], _FIRST_BATCH, time.monotonic() + _BATCH_SECONDS
    async for entry in entries:
        batch.append(entry)
        if len(batch) == most or time.monotonic() > until:
            yield batch
            await pacer.take(STEPS_PER_TURN)
            most = min(2 * most, _LARGEST_BATCH)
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
    moved, done = Transfer(written=0, faults=faults), 0
    writing: deque[tuple[set[str], int, Future[Transfer]]] = deque()

    async def finish_oldest() -> None:
        nonlocal moved, done
        part = await result_of(writing[0][2])
        done += writing.popleft()[1]
        faults.update(part.faults)
        moved = _sum(moved, part)
        if progress:
            progress(done, total)

    try:
        async for batch in _batches(entries()):
            keys = {entry.key for entry in batch}
            # Of two entries with one key, the later must see the earlier.
            while len(writing) == _BATCHES_AT_ONCE or any(keys & each[0] for each in writing):
                await finish_oldest()
            writing.append((keys, len(batch), start_here(_add(target, batch, replace)).done))
        while writing:
            await finish_oldest()
    finally:
        for *_, work in writing:  # Nothing may be written after the caller has been told.
            await wait(work)
    return moved


async def _add(target: Catalog, batch: list[LmCacheEntry], replace: bool) -> Transfer:
    merge = await _Merge.of(target, batch, replace)
    written, present, expired = 0, merge.present, merge.expired
    for group, replaces in ((merge.new, False), (merge.replacing, True)):
        if group:
            count = await target.restore(list(group.values()), replace=replaces)
            dropped = await _count_dropped(target, group)
            written += count - dropped
            expired += dropped
            present += len(group) - count  # A running program got there first.
    return Transfer(
        written=written,
        present=present,
        conflicts=merge.conflicts,
        expired=expired,
        faults=merge.faults,
    )


def _sum(earlier: Transfer, later: Transfer) -> Transfer:
    return Transfer(
        written=earlier.written + later.written,
        present=earlier.present + later.present,
        conflicts=earlier.conflicts + later.conflicts,
        expired=earlier.expired + later.expired,
        faults=earlier.faults,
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
