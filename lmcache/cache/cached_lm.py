"""`CachedLm`: any `Lm`, through a store."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Generic, TypeVar, cast

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.context import call_context
from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.engine.path import run_call
from lmcache.cache.engine.relay import Relay
from lmcache.cache.engine.samples import numbering_in
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.lm_question import Accept, LmQuestion
from lmcache.cache.lm_sender import LmSender
from lmcache.cache.outcome import Cached
from lmcache.cache.policy import CACHE_ONLY, LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.settings import load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Metered
from lmcache.lm.protocol import Lm
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.lm.stream import StreamEvent, replay
from lmcache.support.tasks import on_asyncio
from lmcache.support.waiting import pacer, run_blocking

R = TypeVar("R")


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
        self._sender = LmSender(inner)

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
        return self._engine.acting().key_for(self._question(request))

    async def complete(
        self, request: R, policy: LmCachePolicy | str | None = None
    ) -> Cached[LmResponse]:
        if pacer.is_full():
            await self._wait_to_be_keyed()
        call = Call(self._engine, self._question(request), policy)
        return await run_call(call, self._sender)  # type: ignore[return-value]  # Not a stream.

    async def _wait_to_be_keyed(self) -> None:
        """Spreads a burst's keys over a loop's turns, unless the order of its calls counts."""
        if not self._engine.acting().order:
            await pacer.take(1)

    def complete_sync(
        self, request: R, policy: LmCachePolicy | str | None = None
    ) -> Cached[LmResponse]:
        """`complete` for scripts and notebooks. It works with or without a running loop."""
        return run_blocking(self.complete(request, policy))

    async def samples(
        self, request: R, n: int, policy: LmCachePolicy | str | None = None
    ) -> list[Metered[LmResponse]]:
        """`n` answers, concurrently. If one fails, the others still finish and are stored."""
        if type(n) is not int or n < 0:
            raise ValueError(f"n is {n!r}; give the number of samples, a whole number from 0 up")
        plain, (first, step) = self._question(request).request, numbering_in(call_context.get())
        requests = [plain.model_copy(update={"sample": first + i * step}) for i in range(n)]
        return await on_asyncio(self._complete_all(cast(list[R], requests), policy))

    def samples_sync(
        self, request: R, n: int, policy: LmCachePolicy | str | None = None
    ) -> list[Metered[LmResponse]]:
        """`samples` for scripts and notebooks."""
        return run_blocking(self.samples(request, n, policy))

    async def _complete_all(
        self, requests: list[R], policy: LmCachePolicy | str | None
    ) -> list[Metered[LmResponse]]:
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
        if pacer.is_full():
            await self._wait_to_be_keyed()
        call = Call(self._engine, self._question(request), policy)
        result = await run_call(call, LmSender(self._inner, streams=True))
        if not isinstance(result, Relay):
            for event in replay(result):
                yield event
            return
        async with aclosing(result) as relay:
            chunk = relay.first
            while not isinstance(chunk, Metered):
                yield chunk
                chunk = await relay.next()
        yield StreamEvent(metered=chunk)

    @abstractmethod
    def _question(self, request: R) -> LmQuestion: ...


class CachedLm(BaseCachedLm[LmRequest]):
    """Answers from `store` where it can, and from `inner` where it must.

    `accept` keeps the answers that it refuses out of the store. Requests under different values of
    `namespace` never share an answer. With `repeats="distinct"`, the nth identical request takes
    the nth sample. `masks` name text that is arbitrary. Of the settings it takes only their masks,
    if it is given none, and a `cache-only`, which nothing overrides.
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
        masks: Iterable[str] | None = None,
    ) -> None:
        settings = load_settings(masks=masks)
        engine = Engine(
            store,
            LmCachePolicy(policy),
            forced=CACHE_ONLY if settings.forced is CACHE_ONLY else None,
            on_error=on_error,
            namespace=namespace,
            repeats=repeats,
            masks=settings.masks,
        )
        super().__init__(inner, engine, accept)

    def report(self) -> Report:
        """What the calls through this object have spent and saved so far."""
        return self._engine.report()

    def _question(self, request: LmRequest) -> LmQuestion:
        return LmQuestion(self._inner, request, self._accept)
