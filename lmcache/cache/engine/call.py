"""The state of one call, from its key to the event that ends it."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from lmcache.cache.engine.context import CallContext, OuterCall, call_context
from lmcache.cache.engine.engine import Engine
from lmcache.cache.engine.events import CallEvent, listeners_to_all
from lmcache.cache.engine.question import Question
from lmcache.cache.engine.samples import numbering_of
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import UncacheableError
from lmcache.cache.keys.key import finish_key
from lmcache.cache.merging.lease import Lease
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import NEVER, REFRESH, LmCachePolicy
from lmcache.lm.cost import Cost
from lmcache.lm.remote import Dispatch
from lmcache.support.process import LOCK

logger = logging.getLogger("lmcache")

_MISS, _REFRESHED, _BYPASSED = CacheStatus.MISS, CacheStatus.REFRESHED, CacheStatus.BYPASSED
_NOTHING = Cost.zero


class Call:
    """One question on its way. Making it computes the key; `end` must follow, however it goes."""

    # A hit sets few of these.
    may_collapse = False  # Whether it may be meant as one of several samples.
    arrives_at_once = True
    is_looked_up = True
    keeps_sample = False
    store_is_down = False
    found_damage = False
    found_newer = False
    rejected: LmCacheEntry | None = None  # Stored under its key, alive, and not accepted.
    objection: str | None = None  # Why what is stored under its key was not served.
    hand_over: Callable[[Any], Awaitable[None]] | None = None  # For the pieces of a stream.
    _repeat: tuple[str, int] | None = None
    _has_ended = False

    def __init__(
        self,
        engine: Engine,
        question: Question,
        policy: LmCachePolicy | str | None,
        context: CallContext | None = None,
    ) -> None:
        self.engine = engine = engine.acting()
        self.question = question
        self.context = context = context or call_context.get()
        self.namespace = engine.namespace_in(context)
        policy, role = engine.policy_in(context, policy), engine.role or context.role
        self.event = event = CallEvent(
            question, engine.store, policy, role, _BYPASSED, _NOTHING(), _NOTHING()
        )
        event.label, event.is_nested = context.label, bool(context.outer)
        self._find_key()
        if self.arrives_at_once:
            self.arrive()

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
        except UncacheableError as why:
            event.reason = str(why)
            return
        if step and engine.counter:
            event.series = series = finish_key(draft.copy(), event.sample)
            preferred = engine.order.preferred(event, series) if engine.order else ()
            event.repeat = engine.counter.take(series, preferred)
            self._repeat = series, event.repeat
            event.sample += event.repeat * step
        elif step == 1:
            self.may_collapse = True
        event.key = finish_key(draft, event.sample)
        event.status = _REFRESHED if event.policy is REFRESH else _MISS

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
            repeat, self._repeat = self._repeat, None
        if repeat and self.engine.counter:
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
        if self._repeat and not self.keeps_sample:
            self.give_sample_back()
        engine.ledger.count(event)
        for outer in self.context.outer:
            self._report_to(outer)
        own = [engine.order.ended, *engine.listeners] if engine.order else engine.listeners
        for listener in own + listeners_to_all:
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
