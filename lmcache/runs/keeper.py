"""Copies answers to a store's kept answers, in the background and a batch at a time."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from math import inf

from lmcache.cache.backend import backend_of, catalog_of
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError, UncacheableError, describe
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.runs.folder import last_uses
from lmcache.runs.kept import as_kept, kept_store
from lmcache.support.memo import cached_property
from lmcache.support.process import LOCK, process_id
from lmcache.support.waiting import promise, result_of, run_blocking, wait
from lmcache.support.workers import WorkerQueue, in_thread

logger = logging.getLogger("lmcache")

_BATCH_SECONDS = 0.1
_MOST_WAITING = 50_000
_KEYS_PER_FLUSH = 5000
_CLOSING_SECONDS = 30.0


class Keeper:
    """Keeps answers for later replays. No failure here reaches a call."""

    def __init__(self, store: LmCacheStore) -> None:
        self._store, self._kept = store, kept_store(store)
        self._waiting: list[LmCacheEntry] = []
        self._queue = WorkerQueue(1)
        self._owner: str | None = None  # The process in which a job is due.
        self._hurry: Future[None] = promise()
        self._job: Future[None] | None = None
        self._has_warned = False

    @cached_property
    def had_answers(self) -> bool:
        return catalog_of(self._kept).exists()

    def keep(self, entry: LmCacheEntry) -> None:
        with LOCK:
            if len(self._waiting) < _MOST_WAITING:
                self._waiting.append(entry)
            is_due, self._owner = self._owner == process_id(), process_id()
        if not is_due:
            self._job = self._queue.submit(lambda: run_blocking(self._write_waiting()))

    async def keep_stored(self, keys: Sequence[LmCacheKey]) -> None:
        """Keeps what the store has under these keys now."""
        for start in range(0, len(keys), _KEYS_PER_FLUSH):
            batch = keys[start : start + _KEYS_PER_FLUSH]
            async for _, entry, _ in catalog_of(self._store).read_many(batch, full=False):
                if entry:
                    self.keep(entry)
            await self.flush()

    async def _write_waiting(self) -> None:
        await wait(self._hurry, _BATCH_SECONDS)
        with LOCK:
            batch, self._waiting, self._owner, self._hurry = self._waiting, [], None, promise()
        try:
            await self._write([as_kept(entry) for entry in batch])
        except LmCacheError as error:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("cannot keep answers for replays of this run: %s", describe(error))

    async def _write(self, entries: list[LmCacheEntry]) -> None:
        try:
            await catalog_of(self._kept).restore(entries, replace=False)
        except LmCacheError:  # It may be full, and only a single write evicts.
            write = backend_of(self._kept).write
            for each in entries:
                with suppress(UncacheableError):
                    await result_of(write(LmCacheKey(each.key), each, replace=False))

    async def flush(self) -> None:
        with LOCK:
            job, self._job = self._job, None
            if job and not self._hurry.done():
                self._hurry.set_result(None)
        if job:
            await wait(job, _CLOSING_SECONDS)
            await self._kept.aclose()


async def keep_for_replays(store: LmCacheStore, keys: Sequence[LmCacheKey]) -> None:
    """Keeps the answers under those of these keys that a run on record used."""
    catalog, keeper = catalog_of(store), Keeper(store)
    used = await result_of(in_thread(last_uses, catalog.location, -inf)) if keys else {}
    await keeper.keep_stored([key for key in keys if key in used])
