"""A replay: each call gets the very answer or failure that it had."""

from collections.abc import AsyncIterator, Sequence

from lmcache.cache.backend import backend_of, catalog_of
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.order import SearchIn
from lmcache.cache.engine.question import Route
from lmcache.cache.engine.relay import CallerTimedOut
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import CacheMissError, LmCacheError, describe
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.masks.choice import Masks
from lmcache.cache.store import LmCacheStore, ManagedStore
from lmcache.runs.arrival import Arrival
from lmcache.runs.failures import failure_from
from lmcache.runs.kept import Answers, answer_id
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import CANCELLED, RecordedCall
from lmcache.support.memo import cached_property
from lmcache.support.text import printable
from lmcache.support.waiting import sleep

_SECONDS_TO_GIVE_UP = 2.0


class RunReplay:
    """Finds what the calls of `run` got, in `store` or among its kept answers."""

    later_masks: Masks | None = None

    def __init__(self, run: RunSummary, calls: Sequence[RecordedCall], store: LmCacheStore) -> None:
        self._run, self._calls, self._store = run, calls, store
        self._backend = backend_of(store)
        self.answers = Answers(store)

    def has_call(self, key: str) -> bool:
        return key in self._keys

    @cached_property
    def _keys(self) -> set[str | None]:
        return {call.key for call in self._calls}

    async def entry_for(self, event: CallEvent, route: Route, search_in: SearchIn) -> LmCacheEntry:
        assert isinstance(event.arrival, Arrival)
        call = event.arrival.recorded
        if event.key is None:
            raise self._miss(event, f"it is never cached: {event.reason}")
        if call is None:
            if not isinstance(nearest := await search_in(self._entries), str):
                return nearest
            is_full = " before its record was full" * bool(self._run.left_out)
            raise self._miss(event, f"that run did not make this call{is_full}\n{nearest}")
        if call.error == CANCELLED and not (route.streams and call.answer):
            await self._wait_to_be_cancelled(event, call, route)
        try:
            entry = await self._stored(call) or await self.answers.kept_for(call)
        except LmCacheError as error:
            raise self._miss(event, f"its answer cannot be read: {describe(error)}") from None
        if entry is None:
            raise self._miss(event, self._why_gone(call))
        if call.error and call.error != CANCELLED:
            raise failure_from(entry)
        event.key = LmCacheKey(entry.key)
        event.refused = None if call.was_stored else entry
        return with_fields(entry, ttl=None) if entry.ttl else entry

    async def _stored(self, call: RecordedCall) -> LmCacheEntry | None:
        key = LmCacheKey(call.key or "")
        entry = await self._backend.lookup(key)
        is_the_one = entry and entry.key == key and answer_id(entry) == call.answer
        return entry if is_the_one else None

    async def _wait_to_be_cancelled(
        self, event: CallEvent, call: RecordedCall, route: Route
    ) -> None:
        if route.timeout and not route.streams:
            raise CallerTimedOut
        await sleep(call.answered - call.asked + _SECONDS_TO_GIVE_UP)
        raise self._miss(event, f"in that run, call {call.number} was left before its answer came")

    def _why_gone(self, call: RecordedCall) -> str:
        named = f"call {call.number} ({(call.key or '')[:8]})"
        if call.error:
            return f"{named} failed with {printable(call.error)}, and that failure is not kept"
        if call.answer is None:
            return f"the answer to {named} was not stored: {printable(call.reason or '')}"
        where = printable(self._backend.location)
        return f"the answer to {named} is gone: it was removed from {where}, or replaced"

    def _miss(self, event: CallEvent, cause: str) -> CacheMissError:
        asker = f'role "{event.role}"' if event.role else f'model "{event.question.model}"'
        about = f' and label "{event.label}"' if event.label is not None else ""
        run = f"{self._run.name} ({self._run.id[:8]})"
        opening = printable(f"no answer for {asker}{about} in the replay of {run}")
        remedy = "a replay sends nothing; run without it to make this call"
        return CacheMissError(f"{opening}\n{cause}\n{remedy}", key=event.key)

    @cached_property
    def _entries(self) -> LmCacheStore:
        if self._run.is_exported or not isinstance(self._store, ManagedStore):
            return self._store
        return EntriesOfTheRun(self._store, self._calls)


class EntriesOfTheRun:
    """A store as if it held only one run's entries, for finding the nearest among those."""

    def __init__(self, store: ManagedStore, calls: Sequence[RecordedCall]) -> None:
        self._catalog = catalog_of(store)
        self._keys = dict.fromkeys(LmCacheKey(call.key) for call in calls if call.key)

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        for key in self._keys:
            yield key

    async def read(self, key: LmCacheKey) -> LmCacheEntry | None:
        return await self._catalog.read(key)

    get = read

    async def put(self, key: LmCacheKey, entry: LmCacheEntry) -> None:
        raise LmCacheError("a replay stores nothing")

    async def delete(self, key: LmCacheKey) -> bool:
        return False
