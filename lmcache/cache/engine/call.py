"""One call through the engine, from where it has to wait: read, claim, pay, write."""

from __future__ import annotations

import asyncio
import time
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, Self

from lmcache.cache.engine.context import Ambient, ambient, within
from lmcache.cache.engine.question import Question
from lmcache.cache.engine.samples import Series
from lmcache.cache.entry import Answer, AnswerFormat, LmCacheEntry
from lmcache.cache.errors import (
    CacheMissError,
    DamagedEntryError,
    LmCacheFailure,
    NewerEntryError,
    UncacheableError,
    describe,
)
from lmcache.cache.explain.miss import miss_message
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.merging.flights import Flight
from lmcache.cache.merging.hold import Hold
from lmcache.cache.outcome import Cached, CacheOutcome, CacheStatus
from lmcache.cache.policy import (
    CACHE_ONLY,
    NEVER,
    READ_WRITE,
    READS,
    REFRESH,
    WRITES,
    LmCachePolicy,
)
from lmcache.lm.cost import Cost, Metered
from lmcache.support.process import LOCK
from lmcache.support.waiting import STEPS_PER_MISS, pacer, result_of

if TYPE_CHECKING:
    from lmcache.cache.engine.engine import Engine

# Callers take over from a failed leader one at a time. After this many they stop queueing, or a
# provider that is down would keep the last of them waiting for every other's timeout.
_FAILED_LEADERS = 3
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.25
# Two processes that nest the same two stores in opposite order would wait for each other.
_NESTED_WAIT_SECONDS = 600
_CANCELLED_WRITE_SECONDS = 5


class Call:
    """Each step may run on a different loop or thread. `aclose` must follow, however it ends."""

    def __init__(
        self,
        engine: Engine,
        question: Question,
        policy: LmCachePolicy,
        role: str | None,
        sample: int,
        *,
        key: LmCacheKey | None = None,
        bypass: str | None = None,
    ) -> None:
        self.key = key
        self.sample = sample
        self.series: Series | None = None  # Set where the sample was drawn for a repeat.
        self.may_collapse = self.recurs = False
        self._engine = engine
        self._question = question
        self._policy = policy
        self._role = role
        self.bypass = bypass
        self._around = ambient.get()
        # A role that calls itself would otherwise wait for its own slot.
        self._limiter = None if engine.limiter in self._around.limiters else engine.limiter
        self._tally = engine.ledger.tally(role)
        self._hold: Hold | None = None
        self._flight: Flight | None = None
        self._objection: str | None = None
        self._is_admitted = self._is_counted = self._keeps_sample = False
        self._store_failed = self._saw_damage = self._saw_newer = False
        self._paid = self._saved = Cost.zero()

    @property
    def status(self) -> CacheStatus:
        """What the outcome will say if the call goes live."""
        if self.key is None:
            return CacheStatus.BYPASSED
        return CacheStatus.REFRESHED if self._policy is REFRESH else CacheStatus.MISS

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is GeneratorExit:  # Perhaps from the garbage collector, where nothing can wait.
            self.close()
        else:
            await self.aclose(was_cancelled=kind is asyncio.CancelledError)

    async def aclose(self, *, was_cancelled: bool = False) -> None:
        self.close(was_cancelled=was_cancelled)
        if self._flight and not was_cancelled:
            await self._flight.landing()

    def close(self, *, was_cancelled: bool = True) -> None:
        """Lets go of all that the call holds, without waiting for the store."""
        with LOCK:
            self._tally.failed += not self._is_counted
            self._is_counted = True
            series, self.series = self.series, None
        if series and self._engine.numbers and not self._keeps_sample:
            self._engine.numbers.give_back(series, self.sample - series[1])
        if self._flight and not was_cancelled:
            self._flight.failed = self._is_admitted or self._store_failed
        if self._hold:
            self._hold.let_go()

    async def find(self, patience: float | None = None) -> Cached[Any] | None:
        """A stored answer, or an identical call's if that comes within `patience` seconds.

        None means that this call goes live.
        """
        self._hold = hold = Hold()
        key = self.key
        if key is not None and self._policy in READS:
            await pacer.take(1)
            entry, was_merged = await self._read(key), False
            if entry is None and self._policy is READ_WRITE:
                await pacer.take(STEPS_PER_MISS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        entry, was_merged = await self._merge(key, hold), True
            if entry is not None:
                self._is_counted = self._keeps_sample = True
                collapsed = self.recurs or (was_merged and self.may_collapse)
                return self._engine.hit(key, entry, self._policy, self._role, collapsed=collapsed)
        if self._policy is CACHE_ONLY:
            raise await self._miss()
        return None

    async def _read(self, key: LmCacheKey) -> LmCacheEntry | None:
        try:
            entry = await self._engine.backend.lookup(key)
        except NewerEntryError as error:
            self._objection, self._saw_newer = describe(error), True
            return None
        except DamagedEntryError as error:
            self._objection = describe(error)
            if not self._saw_damage:
                self._saw_damage = True
                self._count_fault()
                self._engine.warn(error)
            return None
        except Exception as error:
            self._fault(error)
            return None
        self._objection = self._engine.objection(self._question, key, entry) if entry else None
        return None if self._objection else entry

    async def _merge(self, key: LmCacheKey, hold: Hold) -> LmCacheEntry | None:
        failed_leaders = 0
        while failed_leaders < _FAILED_LEADERS:
            own = Flight((self._engine.backend.store_id, key), hold.let_go)
            flight = own.take_off()
            if flight is own:
                self._flight = own
                hold.lead(own)
                own.entry = await self._claim(key, hold)
                return own.entry
            if not await flight.follow(self._around.leading):
                return None
            if flight.entry and not self._engine.objection(self._question, key, flight.entry):
                return flight.entry
            # Another's budget says nothing about this call, but its own will refuse it too.
            shares_refusal = self._engine.meter and flight.refused_by is self._engine.meter
            failed_leaders += bool(flight.failed or shares_refusal)
        return await self._read(key)

    async def _claim(self, key: LmCacheKey, hold: Hold) -> LmCacheEntry | None:
        """Waits until this process may pay, or another has stored the answer."""
        store = self._engine.backend
        is_nested = any(outer.is_claimed for outer in self._around.leading)
        pause, started = _FIRST_POLL_SECONDS, time.monotonic()
        while not self._store_failed:
            # The slot comes first: calls that only queue here are left for other processes to take.
            if self._limiter:
                await hold.take_slot(self._limiter)
            try:
                is_ours = await hold.claim(store, key)
            except Exception as error:
                self._fault(error)
                break
            if is_ours:
                return await self._read(key)
            if is_nested and time.monotonic() - started > _NESTED_WAIT_SECONDS:
                break
            hold.give_slot_back()
            await hold.wait_to_ask_again(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
            if entry := await self._read(key):  # First, so that an answer needs no slot or claim.
                return entry
        return None

    async def _miss(self) -> CacheMissError:
        with LOCK:
            self._tally.misses += 1
            self._is_counted = True
        message = await miss_message(
            self._engine.store,
            self._question,
            namespace=self._engine.namespace,
            role=self._role,
            sample=self.sample,
            known_cause=self._objection or (self.bypass and f"it is never cached: {self.bypass}"),
        )
        error = CacheMissError(message, key=self.key)
        if notice := getattr(self._engine.store, "_notice_miss", None):
            notice(error)  # The pytest plugin fails the test, even if its code swallows the error.
        return error

    async def admit(self) -> None:
        """Comes before each request to the provider."""
        if self._hold and self._limiter:
            await self._hold.take_slot(self._limiter)
        if self._engine.meter:
            try:
                await self._engine.meter.admit(self._question)
            except Exception:
                if self._flight:
                    self._flight.refused_by = self._engine.meter
                raise
        self._is_admitted = True

    def inward(self) -> AbstractContextManager[None]:
        """Surrounds the provider's code, for any cache that it goes through in turn."""
        around = self._around
        return within(
            Ambient(
                policy=around.policy,
                # The sample is never sent, so an inner cache would give every sample one answer.
                outer_sample=self.sample,
                outer_fingerprint=self._question.fingerprint,
                role=self._role,
                limiters=(*around.limiters, self._limiter) if self._limiter else around.limiters,
                outer_policy=self._policy if self._policy in (NEVER, REFRESH) else None,
                leading=(*around.leading, self._flight) if self._flight else around.leading,
            )
        )

    def park(self, is_parked: bool) -> None:
        """A stream is parked while its reader has an event. Others do not wait long for that."""
        if self._hold:
            self._hold.park(is_parked)

    def charge(self, paid: Metered[Any]) -> None:
        """Comes after each answer from the provider."""
        cost = paid.cost
        if self._engine.meter:
            cost = self._engine.meter.settle(self._question, paid.value, cost)
        self._paid += cost
        with LOCK:
            self._tally.spent.add(cost)
            if paid.cache:  # An inner cache saved this.
                self._saved += paid.cache.saved
                if paid.cache.status == CacheStatus.HIT:
                    self._tally.saved.add(paid.cache.saved)

    async def finish(self, answer: Answer, format: AnswerFormat = "text") -> Cached[Any]:
        """Stores the answer, if it may be, and returns the one that a replay will give."""
        key = self.key
        if key is None:
            return self.finish_unstored(answer, self.bypass)
        if not self._question.accepts(answer, format):
            return self.finish_unstored(answer, "not accepted")
        if why := self._question.why_unstorable(answer):
            return self.finish_unstored(answer, why)
        self._keeps_sample = True
        if self._policy not in WRITES:
            return self.finish_unstored(answer, f"policy {self._policy}")
        try:
            earlier = await self._keep(key, self._entry(key, answer, format))
        except UncacheableError as limit:
            return self.finish_unstored(answer, str(limit))
        except NewerEntryError:
            return self.finish_unstored(answer, "an entry of a newer format has its key")
        except Exception as error:
            result = self.finish_unstored(answer, "store fault")
            self._fault(error, result)
            return result
        if earlier:
            return self.finish_unstored(earlier.response, "another caller's answer came first")
        return self.finish_unstored(answer, None)

    def finish_unstored(self, answer: Any, reason: str | None) -> Cached[Any]:
        """Counts the call and gives its outcome, writing nothing."""
        status, tally = self.status, self._tally
        with LOCK:
            self._is_counted = True
            tally.misses += status is CacheStatus.MISS
            tally.refreshed += status is CacheStatus.REFRESHED
            if self.bypass:
                tally.bypasses[self.bypass] += 1
            elif reason:
                tally.not_stored[reason] += 1
        return Cached(answer, self._paid, CacheOutcome(status, self.key, self._saved, reason))

    def _entry(self, key: LmCacheKey, answer: Answer, format: AnswerFormat) -> LmCacheEntry:
        question = self._question
        return LmCacheEntry(
            key=key,
            provider=question.provider,
            fingerprint=question.fingerprint,
            model=question.model,
            role=self._role,
            namespace=self._engine.namespace,
            format=format,
            cost=self._paid + self._saved,
            response=answer,
            request=question.record(self.sample),
        )

    async def _keep(self, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry | None:
        earlier = None
        try:
            earlier = await self._write(key, entry)
        except asyncio.CancelledError:
            with suppress(Exception):  # It is paid for: finish the write before giving way.
                async with asyncio.timeout(_CANCELLED_WRITE_SECONDS):
                    earlier = await self._write(key, entry)
            raise
        finally:
            if self._flight:  # Even if the write failed, those who waited need not pay again.
                self._flight.entry = earlier or entry
        return earlier

    async def _write(self, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry | None:
        write = self._engine.backend.write
        if self._saw_newer:  # A store of the user's own would replace it.
            raise NewerEntryError(self._objection)
        if self._policy is READ_WRITE:
            earlier = (await result_of(write(key, entry, replace=False))).earlier
            if self._hold:
                self._hold.claim_has_ended()
            if earlier is None or earlier.response == entry.response:
                return None
            if not self._engine.objection(self._question, key, earlier):
                return earlier
        await result_of(write(key, entry, replace=True))
        return None

    def _count_fault(self) -> None:
        with LOCK:
            self._tally.store_faults += 1

    def _fault(self, error: Exception, result: Metered[Any] | None = None) -> None:
        self._store_failed = True
        self._count_fault()
        if self._engine.on_error == "raise" or self._policy is CACHE_ONLY:
            raise LmCacheFailure(f"the cache failed: {describe(error)}", result=result) from error
        self._engine.warn(error)
