"""What the JSON and Redis stores share: measuring and evicting entries that share pieces."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from lmcache.cache.backend.totals import Row
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import Retention, StoreBackend
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.sharing import Sharing
from lmcache.stores.size_limit import SizeLimit

T = TypeVar("T", bound=LmCacheEntry | None)


class Summary(NamedTuple):
    """What eviction needs of an entry. `created_at` is 0 if it is damaged, and None if newer."""

    key: str
    created_at: float | None
    pieces: Collection[str]


class PiecedBackend(StoreBackend):
    """A backend with no index, which keeps long requests in pieces: see stores/pieces.py."""

    def __init__(self, location: str, retention: Retention, *, readers: int, writers: int) -> None:
        super().__init__(location, retention, readers=readers, writers=writers)
        self._limit = SizeLimit(retention.max_bytes) if retention.max_bytes else None
        self._sharing = Sharing()

    def _checked(self, key: str, read: Callable[..., T], *arguments: object) -> T:
        """What `read` finds under `key`. A fault names the entry and the store."""
        try:
            entry = read(*arguments)
        except DamagedEntryError as error:
            raise self.damaged(key, str(error)) from None
        except NewerEntryError as error:
            message = f"entry {key[:8]} in {self.location} is too new: {error}"
            raise NewerEntryError(message) from None
        if isinstance(entry, LmCacheEntry) and entry.key != key:
            raise self.damaged(key, f"it is the entry of key {entry.key[:8]}")
        return entry

    def _make_room(self, written_bytes: int, just_written: str) -> int:
        """Returns how many entries it evicted."""
        limit, evicted = self._limit, 0
        if limit and limit.is_due(written_bytes):
            # The entry is written, and a later write measures again.
            with suppress(OSError, LmCacheError):
                entries, pieces = self.entry_sizes(), self.piece_sizes()
                total = sum(entries.values()) + sum(pieces.values())
                if limit.is_passed(total):
                    keys, total = self._oldest(entries, pieces, limit.target, just_written)
                    evicted = self.remove(keys)
                    self.sweep()
                limit.measured(total)
        return evicted

    def _oldest(
        self,
        entries: dict[str, int],
        pieces: dict[str, int],
        target: float,
        spared: str,
    ) -> tuple[list[LmCacheKey], int]:
        """The entries without which the store is within `target`, and its size then."""
        summaries = list(self.summaries(entries))
        users = Counter(name for each in summaries for name in each.pieces)
        total = sum(entries[each.key] for each in summaries) + sum(pieces.get(n, 0) for n in users)
        may_go = [s for s in summaries if s.created_at is not None and s.key != spared]
        going = []
        for key, _, names in sorted(may_go, key=lambda each: each.created_at or 0):
            if total <= target:
                break
            going.append(LmCacheKey(key))
            users.subtract(names)
            total -= entries[key] + sum(pieces.get(name, 0) for name in names if not users[name])
        return going, total

    @abstractmethod
    def entry_sizes(self, keys: Iterable[str] | None = None) -> dict[str, int]:
        """The bytes of each of these entries, or of all, without their pieces. 0 if it is gone."""

    @abstractmethod
    def piece_sizes(self) -> dict[str, int]:
        """The bytes of every piece, by name."""

    @abstractmethod
    def summaries(self, keys: Iterable[str]) -> Iterator[Summary]:
        """In order, less the keys with no entry."""

    @abstractmethod
    def size_for(self, entry: LmCacheEntry, present: set[Hashable]) -> tuple[int, int]:
        """What `entry` would take, and its pieces that are not `present`, which it adds there."""

    @abstractmethod
    def restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        """Writes entries as they are, given that there is room. Returns how many it wrote."""

    @abstractmethod
    def sweep(self) -> None:
        """Deletes every piece that no entry needs."""


class PiecedCatalog(StoreCatalog):
    """Counts each piece once, with the first entry that needs it."""

    backend: PiecedBackend

    async def sizes(self, rows: Sequence[Row]) -> list[int]:
        return await self.backend.scanning(self._sizes, [row.key for row in rows])

    def _sizes(self, keys: list[LmCacheKey]) -> list[int]:
        sizes, uncounted = self.backend.entry_sizes(keys), self.backend.piece_sizes()
        for key, _, names in self.backend.summaries(keys) if uncounted else ():
            sizes[key] += sum(uncounted.pop(name, 0) for name in names)
        return [sizes[key] for key in keys]

    def _size_of(self, key: LmCacheKey) -> int:
        return 0  # `sizes` measures them all together.

    def _size_for(self, entry: LmCacheEntry) -> int:
        return sum(self.backend.size_for(entry, set()))

    def _room(self) -> int | None:
        backend, limit = self.backend, self.backend.retention.max_bytes
        sizes = (backend.entry_sizes, backend.piece_sizes)
        return limit and limit - sum(sum(measure().values()) for measure in sizes)

    async def growth(self, entries: list[LmCacheEntry], counted: set[Hashable]) -> int:
        return await self.backend.scanning(self._growth, entries, counted)

    def _growth(self, entries: list[LmCacheEntry], counted: set[Hashable]) -> int:
        backend, total = self.backend, 0
        if not counted:  # The first batch. "" stands for that, where the store has no piece.
            counted.update(backend.piece_sizes(), [""])
        stored = backend.entry_sizes(entry.key for entry in entries)
        for entry in entries:
            own, pieces = backend.size_for(backend.retention.as_kept(entry), counted)
            # Never below 0, or a store could overflow before it shrinks.
            total += max(0, own - stored[entry.key]) + pieces
        return total

    def _restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        return self.backend.restore(entries, replace)

    def _compact(self) -> None:
        self.backend.sweep()
