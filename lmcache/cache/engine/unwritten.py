"""Paid answers that a store could not take. They are served from here, and written when it can."""

import logging
import time
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from lmcache.cache.backend import Backend, Written
from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import NewerEntryError, UncacheableError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.support import upkeep
from lmcache.support.process import LOCK, on_fork
from lmcache.support.tasks import Loop
from lmcache.support.text import printable
from lmcache.support.waiting import current_loop, is_stalled, promise, wait
from lmcache.support.workers import in_thread

logger = logging.getLogger("lmcache")

MAX_BYTES = 128 * 2**20  # As JSON, for each store.
RETRY_SECONDS = 0.5
_LAST_TRY_SECONDS = 15


@dataclass
class _Kept:
    entry: LmCacheEntry
    replace: bool
    size: int
    written: Future[bool] = field(default_factory=promise)


class _Backlog:
    """One store's answers. They are written one at a time, oldest first, until a write fails."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.kept: dict[LmCacheKey, _Kept] = {}
        self.size = 0
        self.has_lost = False
        self.retry_at = time.monotonic() + RETRY_SECONDS
        # A store of the user's own may work only on the loop that it is called from.
        self._loop: Loop | None = current_loop() if backend.runs_users_code else None
        self._attempt: Future[None] | None = None

    def retry(self) -> Future[None]:
        """Done when all is written, or a write has failed."""
        with LOCK:
            attempt, is_new = self._attempt or promise(), self._attempt is None
            self._attempt = attempt
        if is_new:
            self._schedule()
        return attempt

    def _schedule(self) -> None:
        with suppress(RuntimeError):  # The loop has just closed.
            if self._loop and not is_stalled(self._loop):
                self._loop.call_soon_threadsafe(self._write_oldest)
                return
        in_thread(self._write_oldest)

    def _write_oldest(self) -> None:
        with LOCK:
            oldest = next(iter(self.kept.items()), None)
        if oldest is None:
            self._stop()
            return
        key, kept = oldest
        writing = self.backend.write(key, kept.entry, replace=kept.replace)
        writing.add_done_callback(lambda _: self._wrote(key, kept, writing))

    def _wrote(self, key: LmCacheKey, kept: _Kept, writing: Future[Written]) -> None:
        error = writing.exception()
        if isinstance(error, UncacheableError | NewerEntryError | None):
            if self.kept.get(key) is kept:
                self.drop(key, is_written=error is None)
            self._schedule()
        else:
            self._stop()

    def _stop(self) -> None:
        with LOCK:
            attempt, self._attempt = self._attempt, None
            self.retry_at = time.monotonic() + RETRY_SECONDS
        if attempt:
            attempt.set_result(None)

    def drop(self, key: LmCacheKey, *, is_written: bool) -> None:
        with LOCK:
            kept = self.kept.pop(key, None)
            self.size -= kept.size if kept else 0
            if not self.kept and _backlogs.get(self.backend.store_id) is self:
                del _backlogs[self.backend.store_id]
        if kept:
            kept.written.set_result(is_written)


_backlogs: dict[Hashable, _Backlog] = {}
on_fork(in_child=_backlogs.clear)  # The parent writes them.


def entry_for(backend: Backend, key: LmCacheKey) -> LmCacheEntry | None:
    if _backlogs and (backlog := _backlogs.get(backend.store_id)):
        return kept.entry if (kept := backlog.kept.get(key)) else None
    return None


def keep(backend: Backend, entry: LmCacheEntry, *, replace: bool) -> Future[bool]:
    """The future says in the end whether it was written, or lost."""
    key = LmCacheKey(entry.key)
    try:
        kept = _Kept(entry, replace, len(dump_entry(entry)))
    except UncacheableError:
        kept = _Kept(entry, replace, MAX_BYTES + 1)
    with LOCK:
        if backlog := _backlogs.get(backend.store_id):
            backlog.drop(key, is_written=True)  # This answer takes its place.
        backlog = _backlogs.get(backend.store_id) or _Backlog(backend)
        if has_room := backlog.size + kept.size <= MAX_BYTES:
            _backlogs[backend.store_id] = backlog
            backlog.kept[key] = kept
            backlog.size += kept.size
    if has_room:
        upkeep.start(_retry_those_due)
        return kept.written
    if not backlog.has_lost:
        backlog.has_lost = True
        _say_lost("paid answers are being lost", backend, "no more can be kept in memory")
    kept.written.set_result(False)
    return kept.written


def store_took(backend: Backend, key: LmCacheKey) -> None:
    """A write has worked, so the store is back."""
    if _backlogs and (backlog := _backlogs.get(backend.store_id)):
        backlog.drop(key, is_written=True)
        backlog.retry()


async def flush(backend: Backend) -> None:
    """Writes what is kept for this store, if it can take it now."""
    for _ in range(2):  # An attempt that is under way may have begun before the store was back.
        if backlog := _backlogs.get(backend.store_id):
            left = len(backlog.kept) + 1
            attempt = backlog.retry()
            while not attempt.done() and len(backlog.kept) < left:
                left = len(backlog.kept)
                await wait(attempt, _LAST_TRY_SECONDS)


async def flush_or_lose_all() -> None:
    for backlog in list(_backlogs.values()):
        await flush(backlog.backend)
        if lost := list(backlog.kept):
            for key in lost:
                backlog.drop(key, is_written=False)
            what = "1 paid answer is" if len(lost) == 1 else f"{len(lost):,} paid answers are"
            _say_lost(f"{what} lost", backlog.backend, "this process is ending")


def _retry_those_due() -> bool:
    for backlog in list(_backlogs.values()):
        if time.monotonic() >= backlog.retry_at:
            backlog.retry()
    return bool(_backlogs)


def _say_lost(what: str, backend: Backend, why: str) -> None:
    logger.warning("%s: %s cannot be written, and %s", what, printable(backend.location), why)
