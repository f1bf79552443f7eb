"""Writes down each call of a run, and keeps the answers that its store may not."""

import atexit
import time
import weakref
from contextlib import suppress
from pathlib import Path

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import REFRESH, WRITES
from lmcache.cache.store import LmCacheStore
from lmcache.runs.arrival import Arrival
from lmcache.runs.failures import failure_entry
from lmcache.runs.folder import file_name
from lmcache.runs.keeper import Keeper
from lmcache.runs.kept import answer_id
from lmcache.runs.lines import Hit, hit_line, plain_hit, recorded
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import FORKED, Header, Line, RecordedCall
from lmcache.runs.writing import RecordWriter, call_line
from lmcache.stores.exported import ExportedLmCache
from lmcache.stores.sqlite.store import SqliteLmCache
from lmcache.support import upkeep
from lmcache.support.process import LOCK
from lmcache.support.waiting import run_blocking

_MOST_TO_KEEP = 200_000
_HITS_PER_BATCH = 128
_SECONDS_PER_WRITE = 0.005
_WRITES_IN_A_BURST = 32
_HIT = CacheStatus.HIT


class Recorder:
    """The record is made at the first call. With a name in `by`, this is only adding to it."""

    def __init__(
        self,
        header: Header,
        folder: Path,
        store: LmCacheStore,
        followed: RunSummary | None,
        by: str = "",
    ) -> None:
        self.header, self.by = header, by
        self.path = folder / file_name(header)
        is_read_only = header.replay_of or isinstance(store, ExportedLmCache)
        self.keeper = None if is_read_only else Keeper(store)
        # SQLite drops nothing by itself, and a refresh through a run keeps what it replaces.
        is_safe = isinstance(store, SqliteLmCache) and not (store.ttl or store.max_bytes)
        self._is_safe = is_safe
        self._to_keep: list[LmCacheKey] = []  # At the end, since copying is slower than a hit.
        self.keeps_all = header.is_named or not is_safe
        self._earlier_are_kept = bool(
            followed
            and followed.ended
            and (followed.is_named or not is_safe)
            and self.keeper
            and self.keeper.had_answers
        )
        self._writer: RecordWriter | None = None
        self._batch: list[Line | Hit] = []
        self._batch_size = _HITS_PER_BATCH
        self._busy_until = 0.0
        self._was_closed = False

    @property
    def is_written(self) -> bool:
        return self._writer is not None and not self._writer.has_failed

    def open(self) -> RecordWriter:
        with LOCK:
            if self._writer is None:
                self._writer = RecordWriter(self.path.parent, self.header, is_owner=not self.by)
                weakref.finalize(self, self._writer.close)  # At exit, too.
                _open_recorders.add(self)
            return self._writer

    def open_unless_closed(self) -> None:
        if not self._was_closed:
            self.open()

    def go_on_after_a_fork(self) -> None:
        """Such a process may end with no clean-up, so it holds nothing back."""
        self.by, self._batch, self._batch_size = FORKED, [], 1
        self._to_keep = []

    def add(self, event: CallEvent, arrival: Arrival) -> None:
        line = self._as_line(event, arrival)
        with LOCK:
            self._batch.append(line)
            if event.status is not _HIT or len(self._batch) >= self._batch_size:
                self._write_batch()
            elif len(self._batch) == 1:
                self._write_now_or_soon()

    def add_told(self, call: RecordedCall) -> None:
        """A call of a cache inside the run, which is known only by what that cache has told."""
        with LOCK:
            self._batch.append(call_line(call))
            self._write_now_or_soon()

    def _write_now_or_soon(self) -> None:
        """A write for each hit would cost half as much again, so a flood of them is batched."""
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + _SECONDS_PER_WRITE
        if self._busy_until < now + _WRITES_IN_A_BURST * _SECONDS_PER_WRITE:
            self._write_batch()
        else:
            self._busy_until = now + _WRITES_IN_A_BURST * _SECONDS_PER_WRITE
            upkeep.start(self._write_batch)

    def _write_batch(self) -> bool:
        with LOCK:
            batch, self._batch = self._batch, []
            if batch:
                lines = [hit_line(x, self.by) if isinstance(x, tuple) else x for x in batch]
                (self._writer or self.open()).add(lines)
        return False

    def _as_line(self, event: CallEvent, arrival: Arrival) -> Line | Hit:
        entry, keeper = event.entry, self.keeper
        if entry is None or event.error is not None:
            entry = self._unstored(event)
        if entry is None:
            return call_line(recorded(event, arrival, None, self.by))
        is_plain = not (event.reason or event.refused or event.error or not event.was_received)
        # Refreshes of one key that overlap do not see what they replace.
        if keeper and (self.keeps_all or entry.ttl or not is_plain or event.policy is REFRESH):
            known = arrival.recorded
            if not (self._earlier_are_kept and known and known.answer == answer_id(entry)):
                can_wait = self._is_safe and is_plain and not (entry.ttl or self.by)
                if can_wait and event.status is _HIT and len(self._to_keep) < _MOST_TO_KEEP:
                    self._to_keep.append(LmCacheKey(entry.key))
                else:
                    keeper.keep(entry)
        if event.status is _HIT and is_plain and arrival.key is event.key and not event.is_nested:
            return plain_hit(event, arrival, entry)
        return call_line(recorded(event, arrival, entry, self.by))

    def _unstored(self, event: CallEvent) -> LmCacheEntry | None:
        """A failure, or an answer that was refused."""
        if self.keeper is None or event.key is None or event.policy not in WRITES:
            return None
        if isinstance(event.error, Exception):
            return failure_entry(event, event.error)
        return event.refused

    async def aclose(self) -> None:
        self._was_closed = True
        if not self.by and (self.header.is_named or self.path.exists()):
            self.open()
        self._write_batch()
        if self.keeper:
            with LOCK:
                keys, self._to_keep = self._to_keep, []
            with suppress(LmCacheError):
                await self.keeper.keep_stored(list(dict.fromkeys(keys)))
            await self.keeper.flush()
        with LOCK:
            if self._writer:
                self._writer.close()


def _flush_at_exit() -> None:
    for recorder in list(_open_recorders):
        with suppress(Exception):
            run_blocking(recorder.aclose())


_open_recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()
atexit.register(_flush_at_exit)
