"""A stretch of a pytest run within which repeats are counted, and the engines of its calls."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from lmcache.cache.engine.age_order import AgeOrder
from lmcache.cache.engine.engine import Engine
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.errors import CacheMissError
from lmcache.cache.masks.chains import Chains
from lmcache.cache.masks.earlier import EarlierEntries
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import CACHE_ONLY, NEVER, READ_WRITE, REFRESH
from lmcache.cache.settings import Settings
from lmcache.support.memo import cached_property
from lmcache.testing.fixture import LmCacheFixture, with_more
from lmcache.testing.recordings import Recordings
from lmcache.testing.tally import Keys
from lmcache.wire.telemetry import is_telemetry

if TYPE_CHECKING:
    from lmcache.http.transport import CachingTransport


class Stretch:
    """One test, one fixture that several tests share, or the time outside both.

    `options` are its markers'. `needs_flag` says that only `--lm-cache` has it captured.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        started: float,
        options: dict[str, Any],
        *,
        needs_flag: bool,
    ) -> None:
        policy = settings.policy
        self.store = Recordings(folder, started if policy is REFRESH else None)
        self.policy = READ_WRITE if policy is REFRESH else policy
        self._options: dict[str, Any] = {"repeats": "distinct", **options}
        masks, fields = self._options.pop("masks", ()), self._options.pop("ignore_fields", ())
        self._masks = with_more(settings.masks, masks, fields)
        cache_paths = self._options.pop("cache_paths", settings.cache_paths)
        self._order = AgeOrder()  # One for all its engines, since a worker may use several.
        self.fixture = LmCacheFixture(
            self.store, self.policy, self._order, self._masks, cache_paths
        )
        self._may_have_swapped = False
        self._found: set[str] = set()
        self._not_found: set[str] = set()
        self.misses: list[CacheMissError] = []
        self._folder, self._needs_flag = folder, needs_flag
        self._stand_ins: WeakKeyDictionary[Engine, Engine] = WeakKeyDictionary()

    @cached_property
    def transport(self) -> "CachingTransport":
        """For the calls that are caught in HTTP clients."""
        return self.fixture._transport(**self._options)

    def stand_in_for(self, engine: Engine) -> Engine:
        """A copy of the code's own engine that works on the recordings, with a new count."""
        if engine.forced is NEVER:  # It has no cache, and what it sends is caught below it.
            return engine
        return self._stand_ins.get(engine) or self._stand_ins.setdefault(engine, self._copy(engine))

    def _copy(self, engine: Engine) -> Engine:
        forced = engine.forced or (self.policy if self.policy in (CACHE_ONLY, NEVER) else None)
        return replace(
            engine,
            store=self.store,
            has_default_store=False,
            policy=forced or self.policy,
            forced=forced,
            on_error="raise",
            order=self._order,
            masks=with_more(self._masks, engine.masks.names, engine.masks.field_names),
            chains=Chains(),
            earlier=EarlierEntries(),
            # Such a role expects a new answer each time.
            repeats="distinct" if engine.policy in (NEVER, REFRESH) else engine.repeats,
        )

    def note(self, event: CallEvent) -> None:
        if event.store is not self.store or is_telemetry(event.reason or ""):
            return
        self._may_have_swapped |= event.may_be_swapped
        if event.key:
            (self._found if event.status is CacheStatus.HIT else self._not_found).add(
                str(event.key)
            )
        # Under any other policy, a miss is that of a call which asked for cache-only itself.
        if self.policy is CACHE_ONLY and isinstance(event.error, CacheMissError):
            self.misses.append(event.error)

    def take_misses(self) -> list[CacheMissError]:
        misses, self.misses = self.misses, []
        return misses

    def take_keys(self) -> Keys:
        """What it has done with its recordings since this was last asked."""
        asked, written = self.store.take_uses()
        if written and self._needs_flag:
            self.store.note_flag()
        found, not_found, self._found, self._not_found = self._found, self._not_found, set(), set()
        # The others are copies under a new mask, which cost nothing.
        prices = {key: entry.cost.usd for key, entry in written.items() if key in not_found}
        may_have_swapped, self._may_have_swapped = self._may_have_swapped, False
        return Keys(
            folder=str(self._folder),
            may_have_swapped=may_have_swapped,
            used=list(asked | found),
            not_found=list(not_found),
            found=list(found),
            written={key: None if usd is None else str(usd) for key, usd in prices.items()},
        )
