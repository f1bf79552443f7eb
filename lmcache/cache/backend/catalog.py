"""What management and miss diffs ask of a store: listing, totals, search, removal and restoring."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Generic, NamedTuple, TypeVar

from lmcache.cache.backend.search import Search, Shortlist
from lmcache.cache.backend.totals import Row, Totals
from lmcache.cache.cut_entry import CutEntry
from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.keys.key import LmCacheKey

T = TypeVar("T")

_KEYS_PER_BATCH = 500


class Found(NamedTuple):
    """What is filed under a key: an entry, or else why it cannot be used."""

    key: LmCacheKey
    entry: LmCacheEntry | None
    fault: LmCacheError | None = None


@dataclass(frozen=True)
class Filter:
    """Which entries are wanted. A name that is None matches all. Times are `time.time()`'s."""

    provider: str | None = None
    model: str | None = None
    role: str | None = None
    made_from: float = -inf
    made_by: float = inf

    def matches(self, row: Row) -> bool:
        return (
            self.provider in (None, row.provider)
            and self.model in (None, row.model)
            and self.role in (None, row.role)
            and self.made_from <= row.created_at <= self.made_by
        )


class Inventory(NamedTuple):
    """A row for each entry of a store, and the entries that could not be read."""

    rows: list[Row]
    unreadable: list[Found]


class Taken(NamedTuple, Generic[T]):
    """A step of a direct copy. `present` were written by others meanwhile."""

    written: int
    present: int
    left: list[T]  # For the usual way, which can compare entries and name faults.


class Catalog(ABC):
    """A store's entries as a whole. A store with an index overrides what it can answer faster."""

    store_id: Hashable
    location: str
    counts_hits = False
    has_index = False  # Whether `newest` can begin without reading every entry.
    empty_bytes = 0  # What the store takes with no entries in it.

    @abstractmethod
    def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        """Each key that starts with `prefix`, those of expired and damaged entries too."""

    @abstractmethod
    async def read_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        """What is under the first few of `keys`, and at least one."""

    @abstractmethod
    async def delete(self, keys: list[LmCacheKey]) -> int:
        """Returns how many of them there were."""

    @abstractmethod
    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        """Writes entries with their own age and TTL. Returns how many it wrote."""

    async def read(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry with its request, even if expired. Raises LmCacheError if it is unusable."""
        ((_, entry, fault),) = await self.read_some([key], True)
        if fault:
            raise fault
        return entry

    async def read_many(
        self, keys: Sequence[LmCacheKey], *, full: bool = True
    ) -> AsyncIterator[Found]:
        """In order, less the keys with no entry. Unless `full`, requests may be left out."""
        done = 0
        while done < len(keys):
            some = await self.read_some(keys[done : done + _KEYS_PER_BATCH], full)
            done += len(some)
            for found in some:
                if found.entry or found.fault:
                    yield found

    async def scan(self) -> AsyncIterator[Found]:
        """Every entry in full, without stopping at a bad one."""
        async for keys in self.key_batches():
            async for found in self.read_many(keys):
                yield found

    async def key_batches(self) -> AsyncIterator[list[LmCacheKey]]:
        batch = []
        async for key in self.keys():
            batch.append(key)
            if len(batch) == _KEYS_PER_BATCH:
                yield batch
                batch = []
        if batch:
            yield batch

    async def count(self) -> int:
        return sum([len(keys) async for keys in self.key_batches()])

    async def inventory(self) -> Inventory:
        found = [each async for keys in self.key_batches() async for each in self._rows(keys)]
        return Inventory(
            [each for each in found if isinstance(each, Row)],
            [each for each in found if isinstance(each, Found)],
        )

    async def _rows(self, keys: list[LmCacheKey]) -> AsyncIterator[Row | Found]:
        async for found in self.read_many(keys):
            yield Row.of(found.entry, len(dump_entry(found.entry))) if found.entry else found

    async def totals(self, now: float) -> tuple[list[Totals], int]:
        """One for each provider, model and role, and how many entries could not be read."""
        rows, unreadable = await self.inventory()
        groups: dict[tuple[str, str, str | None], Totals] = {}
        for row, size in zip(rows, await self.sizes(rows), strict=True):
            name, one = (row.provider, row.model, row.role), Totals.of(row._replace(size=size), now)
            groups[name] = groups[name].plus(one) if name in groups else one
        return list(groups.values()), len(unreadable)

    async def newest(self, wanted: Filter, text: str = "") -> AsyncIterator[list[LmCacheKey]]:
        """Keys from the newest down. Those of entries without `text` may be left out."""
        rows = filter(wanted.matches, (await self.inventory()).rows)
        yield [row.key for row in sorted(rows, key=lambda row: row.created_at, reverse=True)]

    def take_from(self, source: "Catalog") -> AsyncGenerator[Taken[LmCacheKey], None] | None:
        """Copies directly the entries that it lacks, if it has a quicker way for that source."""
        return None

    def take_cut(self, entries: Iterator[CutEntry]) -> AsyncGenerator[Taken[CutEntry], None] | None:
        """Like `take_from`, for the lines of an export, which it reads on any thread."""
        return None

    async def shortlist(self, search: Search) -> Shortlist | None:
        """None where there is no index, and every entry must be read."""
        return None

    async def sizes(self, rows: Sequence[Row]) -> list[int]:
        """What each of all the store's entries adds to the size of those before it."""
        return [row.size for row in rows]

    def exists(self) -> bool:
        """False until a write has made the file or folder."""
        return True

    async def compact(self) -> None:  # noqa: B027
        """Gives back the space of deleted entries."""

    async def pack(self, max_bytes: int) -> None:  # noqa: B027
        """After `compact`, does what is too slow for that, if the store is still larger."""

    async def check(self) -> list[str]:
        """What is wrong with the store apart from its entries."""
        return []

    async def room(self) -> int | None:
        """The bytes that can be written before anything is evicted, if there is a limit."""
        return None

    async def growth(self, entries: list[LmCacheEntry], counted: set[Hashable]) -> int:
        """How much of `room` writing these would take.

        `counted` lasts for one transfer, for a store to note the shared parts that it has counted.
        """
        return 0
