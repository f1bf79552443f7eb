"""The one policy engine. `CachedLm`, roles, the transport and the proxy are thin callers of it.

started = engine.start(question)          # the key, and a read if that needs no waiting
if not isinstance(started, Call):
    return started                        # a hit
async with started as call:
    if hit := await call.find():          # read, claim, read again
        return hit
    await call.admit()                    # concurrency limit, budget
    with call.inward():
        paid = ...                        # the provider
    call.charge(paid)                     # price
    return await call.finish(paid.value)  # write, outcome
"""

import logging
import time
from typing import Any, Literal

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.context import Ambient, ambient
from lmcache.cache.engine.ledger import Ledger
from lmcache.cache.engine.question import Meter, Question
from lmcache.cache.engine.samples import SampleNumbers, collapses, sample_of
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import UncacheableError, describe
from lmcache.cache.keys.key import KeyDraft, LmCacheKey, finish_key
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.outcome import Cached, CacheOutcome, CacheStatus
from lmcache.cache.policy import CACHE_ONLY, NEVER, READ_WRITE, READS, WRITES, LmCachePolicy
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Cost
from lmcache.support.process import LOCK
from lmcache.support.waiting import STEPS_PER_TURN, pacer

OnError = Literal["warn", "raise"]
Repeats = Literal["same", "distinct"]

_HIT = CacheStatus.HIT


class Engine:
    """`forced` is a policy that nothing overrides: a run that is offline, or has no cache."""

    def __init__(
        self,
        store: LmCacheStore,
        policy: LmCachePolicy | str = READ_WRITE,
        *,
        on_error: OnError = "warn",
        namespace: str = "",
        repeats: Repeats = "same",
        forced: LmCachePolicy | None = None,
        role: str | None = None,
        ledger: Ledger | None = None,
        meter: Meter | None = None,
        limiter: Limiter | None = None,
    ) -> None:
        if on_error not in ("warn", "raise"):
            raise ValueError(f'on_error is {on_error!r}; use "warn" or "raise"')
        if repeats not in ("same", "distinct"):
            raise ValueError(f'repeats is {repeats!r}; use "same" or "distinct"')
        if not isinstance(namespace, str):
            raise ValueError(f"namespace is {namespace!r}; give it as text")
        self.store, self.backend = store, backend_of(store)
        self._logged_at: dict[type, float] = {}
        self.policy = LmCachePolicy(policy)
        self.on_error = on_error
        self.namespace = namespace
        self.forced = forced
        self.role = role
        self.ledger = ledger or Ledger()
        self.meter = meter
        self.limiter = limiter
        self.numbers = SampleNumbers() if repeats == "distinct" else None
        self._free = Cost.zero()

    def start(
        self, question: Question, policy: LmCachePolicy | str | None = None, *, on_loop: bool = True
    ) -> Cached[Any] | Call:
        """A hit, if one is at hand, or else the rest of the call. It waits for nothing."""
        around = ambient.get()
        policy = self._policy_for(policy, around)
        role = self.role or around.role
        sample, first = sample_of(question, around)
        if policy is NEVER:
            return Call(self, question, policy, role, first + (sample or 0), bypass="policy never")
        try:
            draft = question.draft(self.namespace)
        except UncacheableError as why:
            return Call(self, question, policy, role, first + (sample or 0), bypass=str(why))

        series = None
        may_collapse = sample is None and question.temperature != 0
        if may_collapse and self.numbers:
            series, may_collapse = (draft.digest(16), first), False
            sample = self.numbers.take(series)
        key = finish_key(draft, first + (sample or 0))
        recurs = (
            may_collapse
            and question.temperature is not None
            and self.backend.store_id not in collapses.warned
            and collapses.recurs(self.backend.store_id, key)
        )

        if policy in READS and not (on_loop and pacer.steps >= STEPS_PER_TURN):
            entry = self.backend.peek(key)
            if entry is not None and not self.objection(question, key, entry):
                pacer.steps += on_loop
                return self.hit(key, entry, policy, role, collapsed=recurs)
        call = Call(self, question, policy, role, first + (sample or 0), key=key)
        call.series, call.may_collapse, call.recurs = series, may_collapse, recurs
        return call

    def warn(self, error: Exception) -> None:
        """Logs each kind of fault at most once a minute. The report counts them all."""
        now = time.monotonic()
        with LOCK:
            last = self._logged_at.get(type(error))
            if last is not None and now - last < 60:
                return
            self._logged_at[type(error)] = now
        logging.getLogger("lmcache").warning(
            "cache fault, and the call goes on: %s", describe(error)
        )

    def key_for(self, question: Question) -> LmCacheKey:
        """The key that the next such call would use."""
        draft: KeyDraft = question.draft(self.namespace)
        sample, first = sample_of(question, ambient.get())
        if sample is None and self.numbers and question.temperature != 0:
            sample = self.numbers.next_for((draft.digest(16), first))
        return finish_key(draft, first + (sample or 0))

    def _policy_for(self, asked: LmCachePolicy | str | None, around: Ambient) -> LmCachePolicy:
        policy = (around.policy or self.policy) if asked is None else LmCachePolicy(asked)
        if self.forced:
            return self.forced
        if around.outer_policy and policy is not CACHE_ONLY:
            return around.outer_policy if policy in WRITES else NEVER
        return policy

    @staticmethod
    def objection(question: Question, key: LmCacheKey, entry: LmCacheEntry) -> str | None:
        """Why `entry` cannot be served. No store is trusted to have checked."""
        if entry.key != key:
            return "the entry filed under its key belongs to another"
        if entry.ttl is not None and entry.is_expired(time.time()):
            return f"its entry expired on {entry.created_at + entry.ttl:%Y-%m-%d %H:%M %Z}"
        if not question.accepts(entry.response, entry.format):
            return "its stored answer was not accepted"
        return None

    def hit(
        self,
        key: LmCacheKey,
        entry: LmCacheEntry,
        policy: LmCachePolicy,
        role: str | None,
        *,
        collapsed: bool,
    ) -> Cached[Any]:
        tally, saved = self.ledger.tally(role), entry.cost
        with LOCK:
            tally.hits += 1
            tally.saved.add(saved)
        if policy is READ_WRITE:
            self.backend.count_hit(key)
        if collapsed:
            collapses.warn(self.backend.store_id)
        return Cached(entry.response, self._free, CacheOutcome(_HIT, key, saved))
