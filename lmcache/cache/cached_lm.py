"""`CachedLm`: any `Lm`, through a store."""

import asyncio
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import cache
from typing import Generic, TypeVar, cast

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.entry import AnswerFormat
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.lm_question import LmQuestion, logger
from lmcache.cache.outcome import Cached
from lmcache.cache.policy import LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Metered
from lmcache.lm.errors import LmProviderError
from lmcache.lm.protocol import Lm, StreamingLm
from lmcache.lm.request import LmRequest, TextOutput
from lmcache.lm.response import LmResponse
from lmcache.lm.stream import StreamEvent, replay
from lmcache.support.tasks import run_sync

R = TypeVar("R")
Accept = Callable[[LmResponse], bool]


class BaseCachedLm(ABC, Generic[R]):
    """What `CachedLm` and a run's roles share. `R` is what they take as a request."""

    def __init__(self, inner: Lm, engine: Engine, accept: Accept | None) -> None:
        if not isinstance(inner, Lm) or isinstance(inner, type):
            raise TypeError(
                f"a {type(inner).__name__} is not an Lm; give an object with id(), fingerprint() "
                "and async complete(request), such as OpenAiLm() or FunctionLm(...)"
            )
        if accept is not None and (not callable(accept) or inspect.iscoroutinefunction(accept)):
            raise TypeError("accept must be a plain function from an LmResponse to a bool")
        self._inner = inner
        self._engine = engine
        self._accept = accept

    @property
    def inner(self) -> Lm:
        return self._inner

    @property
    def store(self) -> LmCacheStore:
        return self._engine.store

    def id(self) -> str:
        return self._inner.id()

    def fingerprint(self) -> str:
        return self._inner.fingerprint()

    def key_for(self, request: R) -> LmCacheKey:
        """The key that the call would use. Nothing is read, called or counted."""
        return self._engine.key_for(self._question(request))

    async def complete(
        self, request: R, policy: LmCachePolicy | str | None = None
    ) -> Cached[LmResponse]:
        question = self._question(request)
        started = self._engine.start(question, policy)
        return await self._complete(started, question) if isinstance(started, Call) else started

    def complete_sync(
        self, request: R, policy: LmCachePolicy | str | None = None
    ) -> Cached[LmResponse]:
        """`complete` for scripts and notebooks. It works with or without a running loop."""
        question = self._question(request)
        started = self._engine.start(question, policy, on_loop=False)
        return run_sync(self._complete(started, question)) if isinstance(started, Call) else started

    async def samples(
        self, request: R, n: int, policy: LmCachePolicy | str | None = None
    ) -> list[Metered[LmResponse]]:
        """Samples 0 to n-1, concurrently. If one fails, the others still finish and are stored."""
        if type(n) is not int or n < 0:
            raise ValueError(f"n is {n!r}; give the number of samples, a whole number from 0 up")
        first = self._question(request).request
        requests = (cast(R, first.model_copy(update={"sample": i})) for i in range(n))
        results = await asyncio.gather(
            *(self.complete(each, policy) for each in requests), return_exceptions=True
        )
        answers: list[Metered[LmResponse]] = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            answers.append(result)
        return answers

    async def stream(
        self, request: R, policy: LmCachePolicy | str | None = None
    ) -> AsyncGenerator[StreamEvent, None]:
        """Deltas, then one event whose `metered` is the whole answer, already stored."""
        question = self._question(request)
        started = self._engine.start(question, policy)
        if not isinstance(started, Call):
            result = started
        elif not isinstance(self._inner, StreamingLm):
            result = await self._complete(started, question)
        else:
            async with started as call:
                hit = await call.find()
                if hit is None:
                    async with aclosing(self._live_deltas(self._inner, call, question)) as events:
                        async for event in events:
                            if event.metered:
                                last = event
                            else:
                                yield event
            if hit is None:
                yield last
                return
            result = hit
        for event in replay(result):
            yield event

    @abstractmethod
    def _question(self, request: R) -> LmQuestion: ...

    async def _complete(self, call: Call, question: LmQuestion) -> Cached[LmResponse]:
        async with call:
            if hit := await call.find():
                return hit
            request = question.request_for(call.sample)
            return await call.finish(await self._ask(call, request), _format_of(request))

    async def _ask(self, call: Call, request: LmRequest) -> LmResponse:
        await call.admit()
        with call.inward():
            paid = await self._inner.complete(request)
        return self._charged(call, paid)

    def _charged(self, call: Call, paid: Metered[LmResponse]) -> LmResponse:
        if not (isinstance(paid, Metered) and isinstance(paid.value, LmResponse)):
            raise LmProviderError(
                f"{self.id()} answered with a {type(paid).__name__}; "
                "an Lm returns Metered(value=LmResponse(...), cost=Cost(...))"
            )
        call.charge(paid)
        return paid.value

    async def _live_deltas(
        self, inner: StreamingLm, call: Call, question: LmQuestion
    ) -> AsyncGenerator[StreamEvent, None]:
        request = question.request_for(call.sample)
        await call.admit()
        with call.inward():
            events = aiter(inner.stream(request))
        try:
            while True:
                # Not around the loop: between events, the reader's own code runs in this context.
                with call.inward():
                    event = await anext(events, None)
                if event is None:
                    raise LmProviderError(f"the stream from {self.id()} ended before its answer")
                if event.metered:
                    answer = self._charged(call, event.metered)
                    yield StreamEvent(metered=await call.finish(answer, _format_of(request)))
                    return
                call.park(True)
                yield event
                call.park(False)
        finally:
            if isinstance(events, AsyncGenerator):
                await events.aclose()


class CachedLm(BaseCachedLm[LmRequest]):
    """Answers from `store` where it can, and from `inner` where it must.

    `accept` keeps the answers that it refuses out of the store. Requests under different values of
    `namespace` never share an answer. With `repeats="distinct"`, the nth identical request takes
    the nth sample.
    """

    def __init__(
        self,
        inner: Lm,
        store: LmCacheStore,
        policy: LmCachePolicy | str = LmCachePolicy.READ_WRITE,
        *,
        on_error: OnError = "warn",
        accept: Accept | None = None,
        namespace: str = "",
        repeats: Repeats = "same",
    ) -> None:
        engine = Engine(store, policy, on_error=on_error, namespace=namespace, repeats=repeats)
        super().__init__(inner, engine, accept)
        with suppress(ValueError):
            asked = LmCachePolicy(os.environ.get("LMCACHE_POLICY", policy))
            if asked is LmCachePolicy.CACHE_ONLY and engine.policy is not asked:
                _warn_of_ignored_setting()

    def report(self) -> Report:
        """What the calls through this object have spent and saved so far."""
        return self._engine.ledger.report()

    def _question(self, request: LmRequest) -> LmQuestion:
        return LmQuestion(self._inner, request, self._accept)


@cache
def _warn_of_ignored_setting() -> None:
    logger.warning(
        "LMCACHE_POLICY is cache-only, but a bare CachedLm does not read settings and may call "
        'its provider; pass it policy="cache-only", or use a Runtime'
    )


def _format_of(request: LmRequest) -> AnswerFormat:
    return "text" if isinstance(request.output, TextOutput) else "json"
