"""The state of one call, from its key to the event that ends it."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

from lmcache.cache.engine.context import PLAIN, CallContext, OuterCall, call_context
from lmcache.cache.engine.engine import Engine, stand_ins
from lmcache.cache.engine.events import CallEvent, listeners_to_all
from lmcache.cache.engine.question import Question
from lmcache.cache.engine.samples import numbering_of
from lmcache.cache.entry import Answer, LmCacheEntry
from lmcache.cache.errors import UncacheableError
from lmcache.cache.keys.key import KeyDraft, LmCacheKey, finish_key
from lmcache.cache.masks.request import Masked
from lmcache.cache.masks.rewriting import answer_for
from lmcache.cache.merging.lease import Lease
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import NEVER, REFRESH, LmCachePolicy
from lmcache.lm.cost import Cost
from lmcache.lm.remote import Dispatch
from lmcache.support.memo import cached_property
from lmcache.support.process import LOCK

logger = logging.getLogger("lmcache")

_MISS, _REFRESHED, _BYPASSED = CacheStatus.MISS, CacheStatus.REFRESHED, CacheStatus.BYPASSED
_zero = Cost.zero


class Keyed(NamedTuple):
    """One of the two keys of a call that masks match. Each counts its own repeats."""

    key: LmCacheKey
    sample: int
    series: LmCacheKey | None
    repeat: int
    masked: Masked | None

    @classmethod
    def of(cls, event: CallEvent, masked: Masked | None) -> Self:
        assert event.key
        return cls(event.key, event.sample, event.series, event.repeat, masked)


class Call:
    """The state of one call. Making it computes the key; `end` must follow, however it goes."""

    # Defaults on the class, so that a hit need not set them.
    may_collapse = False  # Whether to warn if it shares an answer: it may want its own sample.
    arrives_at_once = True  # If not, `arrive` tells the run of it later.
    is_looked_up = True  # False for a batch's request, whose items have been.
    is_replied_to = False  # Its provider has no more to send.
    keeps_sample = False  # If not, its repeat's number is free again when it ends.
    store_is_down = False
    found_damage = False
    found_newer = False
    rejected: LmCacheEntry | None = None  # Stored under its key, alive, and not accepted.
    objection: str | None = None  # Why what is stored under its key was not served.
    hand_over: Callable[[Any], Awaitable[None]] | None = None  # For the chunks of a stream.
    masked: Masked | None = None  # While it goes by its masked key.
    masked_key: Keyed | None = None  # Set, with `exact`, if masks match it.
    exact: Keyed
    cannot_rewrite = False  # What is under its masked key does not fit its values.
    has_exact_entry = False
    _rewritten: tuple[LmCacheEntry, Answer] | None = None
    _repeats: tuple[tuple[str, int], ...] = ()
    _has_ended = False

    def __init__(
        self,
        engine: Engine,
        question: Question,
        policy: LmCachePolicy | str | None,
        context: CallContext | None = None,
    ) -> None:
        self.engine = engine = engine.acting() if stand_ins else engine
        self.question = question
        self.context = context = context or call_context.get()
        if context is PLAIN and policy is None:  # Most calls, which need no working out.
            self.namespace, policy = engine.namespace, engine.forced or engine.policy
        else:
            self.namespace, policy = engine.namespace_in(context), engine.policy_in(context, policy)
        free = _zero()
        self.event = event = CallEvent(
            question, engine.store, policy, engine.role or context.role, _BYPASSED, free, free
        )
        if context is not PLAIN:
            event.label, event.is_nested = context.label, bool(context.outer)
        self._find_key()
        if engine.order and self.arrives_at_once:
            engine.order.asked(event)

    def arrive(self) -> None:
        """Takes its place in the run's order."""
        if self.engine.order:
            self.engine.order.asked(self.event)

    def _find_key(self) -> None:
        engine, question, event = self.engine, self.question, self.event
        event.sample, step = numbering_of(question, self.context)
        if event.policy is NEVER:
            event.reason = "policy never"
            return
        try:
            draft = question.draft(self.namespace)
            masked = question.masked(engine.masks, engine.chains)
            masked_draft = masked and question.masked_draft(masked, self.namespace)
        except UncacheableError as why:
            event.reason = str(why)
            return
        first = event.sample
        if engine.counter:
            self._number(draft, step)
        else:
            event.key, self.may_collapse = finish_key(draft, first), step == 1
        if masked_draft:
            self.exact, event.sample = Keyed.of(event, None), first
            self._number(masked_draft, step)
            self.masked, self.masked_key = masked, Keyed.of(event, masked)
        event.status = _REFRESHED if event.policy is REFRESH else _MISS

    def _number(self, draft: KeyDraft, step: int) -> None:
        """Gives the event its repeat, and so its sample and key."""
        engine, event = self.engine, self.event
        if step and engine.counter:
            event.series = series = finish_key(draft.copy(), event.sample)
            order = engine.order
            if order and order.replay and (had := order.replayed_repeat(event, series)) is not None:
                # A call that will fail may have the same number, and need not come first.
                event.repeat, is_held = had, engine.counter.take_if_free(series, had)
            else:
                preferred = order.preferred(event, series) if order else ()
                event.repeat, is_held = engine.counter.take(series, preferred), True
            if is_held:
                self._repeats += ((series, event.repeat),)
            event.sample += event.repeat * step
        event.key = finish_key(draft, event.sample)

    def use(self, keyed: Keyed) -> None:
        """Goes on under its exact or its masked key. Any lease must have ended."""
        event = self.event
        event.key, event.sample, event.series, event.repeat, self.masked = keyed
        self.__dict__.pop("lease", None)

    def answer_in(self, entry: LmCacheEntry) -> Answer:
        """A stored answer with this call's masked values. Raises CannotRewriteError."""
        if entry.masks is None and self.masked is None:
            return entry.response
        if self._rewritten is None or self._rewritten[0] is not entry:
            self._rewritten = entry, answer_for(entry, self.masked, self.engine.masks)
        return self._rewritten[1]

    @cached_property
    def lease(self) -> Lease:
        return Lease(self.engine.backend, self.event.key)

    @cached_property
    def limiter(self) -> Limiter | None:
        """None inside a call of the same role, which would otherwise wait for its own slot."""
        limiter = self.engine.limiter
        return None if any(each.limiter is limiter for each in self.context.outer) else limiter

    @cached_property
    def as_outer(self) -> OuterCall:
        event, engine = self.event, self.engine
        return OuterCall(
            event.policy,
            event.sample,
            self.question.fingerprint,
            self.namespace,
            self.lease,
            engine.limiter,
            engine.ledger,
        )

    @cached_property
    def dispatch(self) -> Dispatch:
        # Tells an lmcache proxy further on that this call has had its cache.
        return Dispatch({"via": f"1.1 lmcache (sample {self.event.sample})"})

    def turn(self, hit: LmCacheEntry | None = None) -> Awaitable[None] | None:
        """What to wait for before the caller is given its result."""
        return self.engine.order.turn(self.event, hit) if self.engine.order else None

    def give_sample_back(self) -> None:
        """So that a retry is the same repeat."""
        with LOCK:
            repeats, self._repeats = self._repeats, ()
        if self.engine.counter:
            for repeat in repeats:
                self.engine.counter.give_back(*repeat)

    def end(self) -> None:
        """Sends the event, once."""
        with LOCK:
            if self._has_ended:
                return
            self._has_ended = True
        self._announce()

    def _announce(self) -> None:
        engine, event = self.engine, self.event
        if self._repeats and not self.keeps_sample:
            self.give_sample_back()
        engine.ledger.count(event)
        for outer in self.context.outer:
            self._report_to(outer)
        own = [engine.order.ended, *engine.listeners] if engine.order else engine.listeners
        for listener in own + listeners_to_all if listeners_to_all else own:
            try:
                listener(event)
            except Exception:
                logger.exception("a listener failed, and the call goes on")

    def _report_to(self, outer: OuterCall) -> None:
        if outer.ledger is self.engine.ledger:
            outer.nested.append(self.event)
        if entry := self.event.entry:
            is_new = self.event.status is not CacheStatus.HIT
            life = entry.ttl or (self.engine.backend.ttl if is_new else None)
            if life:
                made = time.time() if is_new and not entry.ttl else entry.created_at.timestamp()
                ends = made + life.total_seconds()
                outer.expires_at = min(ends, outer.expires_at or ends)
