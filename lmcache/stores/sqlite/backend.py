"""The SQLite store's backend: its writes and claims, over its reader."""

import sqlite3
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import Retention
from lmcache.stores.disk import WouldWaitError
from lmcache.stores.sqlite import claims, rows
from lmcache.stores.sqlite.at_once import WriteSpeed
from lmcache.stores.sqlite.busy import BUSY_SECONDS
from lmcache.stores.sqlite.claims import Claim
from lmcache.stores.sqlite.reader import ANSWER, SqliteReader
from lmcache.stores.sqlite.rows import Prepared
from lmcache.stores.sqlite.upkeep import used_bytes
from lmcache.support.batches import BatchQueue
from lmcache.support.waiting import resolved
from lmcache.support.workers import giving_way

_NEXT_OLDEST = (
    "SELECT checksum, CAST(body AS BLOB), key, created_at, id FROM entries"
    " WHERE created_at >= ?1 AND (created_at, id) > (?1, ?2) ORDER BY created_at, id LIMIT 1"
)
_EVICT_TO = 0.9
# Larger groups are no quicker, and their calls come back to an event loop in larger bursts.
_MOST_IN_A_GROUP, _GROUP_BYTES = 32, 2**20

_Group = list[tuple[Prepared, bool]]
"""Entries with distinct keys, each with whether it replaces a live one."""


class _Write(NamedTuple):
    key: LmCacheKey
    entry: LmCacheEntry
    replace: bool
    prepared: Prepared | None = None


class SqliteBackend(SqliteReader):
    """Adds writes and claims to `SqliteReader`, which serves the hits.

    A small write or a claim is made in its caller's thread if that takes no waiting. The others go
    to a thread, where all that are waiting share one transaction.
    """

    def __init__(self, path: Path, retention: Retention) -> None:
        super().__init__(path, retention)
        self._speed = WriteSpeed()
        self._writes = BatchQueue[_Write, Written](1, _MOST_IN_A_GROUP)
        self._claims = BatchQueue[Claim, bool](1, _MOST_IN_A_GROUP)

    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        write = _Write(key, entry, replace)
        try:
            if self._speed.allows(entry):
                prepared = self._prepared(key, self.retention.as_new(entry))
                write = _Write(key, entry, replace, prepared)
                return resolved(self._commit_one(prepared, replace, at_once=True))
        except Exception:  # The thread waits if it must, and explains any fault.
            pass
        except BaseException:  # Ctrl-C must not cost an answer that was paid for.
            wait([self._writes.submit(self._save_all, write)], BUSY_SECONDS)
            raise
        return self._writes.submit(self._save_all, write)

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        return self._commit_one(self._prepared(key, entry), replace)

    def _commit_one(self, prepared: Prepared, replace: bool, at_once: bool = False) -> Written:
        (outcome,) = self._commit([(prepared, replace)], at_once)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _prepared(self, key: LmCacheKey, entry: LmCacheEntry) -> Prepared:
        prepared = rows.prepare(key, entry)
        self.retention.check_fits(prepared.size)
        return prepared

    def _save_all(self, writes: list[_Write]) -> list[Written | Exception]:
        outcomes: dict[int, Written | Exception] = {}
        places, group, size = dict[LmCacheKey, int](), _Group(), 0
        # A store with a limit evicts after each write.
        most_bytes = _GROUP_BYTES if self.retention.max_bytes is None else 0
        for place, (key, entry, replace, prepared) in giving_way(enumerate(writes)):
            if key in places or size > most_bytes:
                outcomes.update(zip(places.values(), self._outcomes_of(group), strict=True))
                places, group, size = {}, [], 0
            try:
                prepared = prepared or self._prepared(key, self.retention.as_new(entry))
            except Exception as error:
                outcomes[place] = error
            else:
                places[key], size = place, size + prepared.size
                group.append((prepared, replace))
        outcomes.update(zip(places.values(), self._outcomes_of(group), strict=True))
        return [outcomes[place] for place in range(len(writes))]

    def _outcomes_of(self, group: _Group) -> Sequence[Written | Exception]:
        try:
            return self._translated(self._commit, (group,)) if group else []
        except Exception as error:
            return [error] * len(group)

    def _commit(self, group: _Group, at_once: bool = False) -> list[Written | NewerEntryError]:
        started, limit, evicted = perf_counter(), self.retention.max_bytes, 0
        try:
            with self.file.transaction_at_once() if at_once else self.file.transaction() as db:
                claims.end(db, [str(prepared.key) for prepared, _ in group])
                winners = self._insert(db, group)
                if limit is not None and used_bytes(db) > limit:
                    if at_once:
                        raise WouldWaitError
                    evicted = self._evict(db, int(limit * _EVICT_TO), group[0][0].key)
        finally:
            self._speed.note(started)
        return [won if isinstance(won, Exception) else Written(won, evicted) for won in winners]

    def _insert(
        self, db: sqlite3.Connection, group: _Group
    ) -> list[LmCacheEntry | NewerEntryError | None]:
        """Gives, for each, what was stored and stays in its place."""
        there = rows.present(db, [prepared.key for prepared, _ in group])
        winners = [
            self._make_way(db, prepared.key, replace) if prepared.key in there else None
            for prepared, replace in group
        ]
        rows.insert(db, [each[0] for each, won in zip(group, winners, strict=True) if won is None])
        return winners

    def _make_way(
        self, db: sqlite3.Connection, key: LmCacheKey, replace: bool
    ) -> LmCacheEntry | NewerEntryError | None:
        stored = db.execute(ANSWER, (key,)).fetchone()
        try:
            winner = self._winner(partial(self.answer_in, key, stored), replace)
        except NewerEntryError as error:
            return error
        if winner is None:
            rows.delete(db, key)
        return winner

    def _evict(self, db: sqlite3.Connection, target: int, just_written: str) -> int:
        """Deletes the oldest entries, but none of a newer format. Returns how many."""
        evicted, after = 0, (-inf, 0)
        while used_bytes(db) > target and (row := db.execute(_NEXT_OLDEST, after).fetchone()):
            key, after = row[2], row[3:]
            try:
                with suppress(DamagedEntryError):
                    self.answer_in(key, row)
            except NewerEntryError:
                continue
            if key != just_written:
                if not rows.delete(db, key):
                    raise LmCacheError(f"{self.location} is corrupt; move it away to start afresh")
                evicted += 1
        return evicted

    def remove(self, keys: list[LmCacheKey]) -> int:
        if not self.file.exists():
            return 0
        with self.file.transaction() as db:
            return sum(rows.delete(db, key) for key in keys)

    def restore(self, entries: list[Prepared], replace: bool) -> int:
        """Writes all in one transaction, or none if they do not fit."""
        if not entries:
            return 0
        with self.file.bulk_transaction() as db:
            written = self._insert(db, [(each, replace) for each in entries]).count(None)
            if self.retention.max_bytes is not None and used_bytes(db) > self.retention.max_bytes:
                raise LmCacheError(
                    f"{self.location} has no room for the rest within its max_bytes of "
                    f"{self.retention.max_bytes:,}; nothing was evicted"
                )
        return written

    def claim(self, key: LmCacheKey, owner: str, seconds: float) -> Future[bool]:
        claim = Claim(key, owner, seconds)
        if self._speed.allows():
            with suppress(Exception):  # The thread waits if it must, and explains any fault.
                started = perf_counter()
                with self.file.writer_at_once() as db:
                    is_ours = claims.take(db, claim)
                self._speed.note(started)
                return resolved(is_ours)
        return self._claims.submit(lambda many: self._translated(self._claim_all, (many,)), claim)

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return self._claim_all([Claim(key, owner, seconds)])[0]

    def _claim_all(self, wanted: list[Claim]) -> list[bool]:
        # Callers that wait ask again and again, so they look before they take the write lock.
        with self.file.writer() as db, suppress(sqlite3.OperationalError):
            if not any(claims.are_free(db, wanted)):
                return [False] * len(wanted)
        with self.file.transaction() as db:
            return claims.take_all(db, wanted)

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        with self.file.transaction() as db:
            claims.renew(db, keys, owner, seconds)

    def _release(self, key: LmCacheKey, owner: str) -> None:
        if self.file.exists():
            with self.file.transaction() as db:
                claims.release(db, key, owner)
