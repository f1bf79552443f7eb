"""What a run may decide about a call: which repeat it is, and when it gets its answer."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.question import Route
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.masks.choice import Masks
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore

SearchIn = Callable[[LmCacheStore], Awaitable[LmCacheEntry | str]]
"""Finds a store's entry that `later_masks` make the call's, or says how the nearest differs."""


class Replay(Protocol):
    """Gives calls what they had in an earlier run."""

    def has_call(self, key: str) -> bool:
        """Whether that run made a call with this key."""

    @property
    def later_masks(self) -> Masks | None:
        """Those in force now, if the run had others. Calls are matched by the run's own."""

    async def entry_for(self, event: CallEvent, route: Route, search_in: SearchIn) -> LmCacheEntry:
        """The very entry. Raises the call's failure, or CacheMissError."""


class CallOrder(Protocol):
    """Keeps concurrent callers from getting each other's answers. It is called from any thread."""

    @property
    def replay(self) -> Replay | None: ...

    def preferred(self, event: CallEvent, series: str) -> Iterable[int]:
        """The numbers to try for a repeat, before the lowest that is free."""

    def replayed_repeat(self, event: CallEvent, series: str) -> int | None:
        """In a replay, the number that this very call had, if the record tells it from others."""

    def asked(self, event: CallEvent) -> None:
        """The call has its key. This is called in the caller's own context."""

    async def going_live(self, event: CallEvent, replaces: bool) -> None:
        """No stored answer will do. One that is there is about to go, if it `replaces`."""

    def made(self, event: CallEvent) -> None:
        """The call's entry has just been made, and is yet to be written."""

    def turn(self, event: CallEvent, hit: LmCacheEntry | None) -> Awaitable[None] | None:
        """What to wait for before the caller gets its result. `hit` is None if that is live."""

    def left(self, event: CallEvent) -> None:
        """Its caller has gone without a result. It may end much later, after that one's retry."""

    def ended(self, event: CallEvent) -> None:
        """Hears the call's event, as a listener does."""

    def annotated(self, report: Report) -> Report:
        """The report, with the run's id and what there is to say about its order."""
