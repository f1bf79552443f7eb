"""`CachingTransport`: the engine under an httpx2 client."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from lmcache.support.extras import missing_extra

try:
    import httpx2
except ImportError:
    raise missing_extra("proxy", "the HTTP transport") from None

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.context import scope
from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.errors import CacheMissError, LmCacheFailure
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.http.links import AsyncLink, BlockingLink, Link, drive
from lmcache.http.live import go_live
from lmcache.http.meter import HttpMeter
from lmcache.http.question import HttpQuestion
from lmcache.http.replies import marked, refusal, replay
from lmcache.lm.cost import Metered
from lmcache.runtime.budget import Budget, BudgetExceededError
from lmcache.runtime.settings import load_settings
from lmcache.stores.disk import PathLike
from lmcache.wire.prices import Price

Inner = httpx2.BaseTransport | httpx2.AsyncBaseTransport


class CachingTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Caches the model calls of an httpx2 client, sync or async, and passes on all others.

    `store` and `policy` default to the settings. `ignore_headers` are left out of the key, and
    `transport` carries the live calls, where httpx2's defaults will not do.
    """

    def __init__(
        self,
        store: LmCacheStore | PathLike | None = None,
        policy: LmCachePolicy | str | None = None,
        *,
        on_error: OnError = "warn",
        namespace: str = "",
        repeats: Repeats = "same",
        ignore_headers: Iterable[str] = (),
        budget: Budget | None = None,
        prices: Mapping[str, Price] | None = None,
        transport: Inner | None = None,
    ) -> None:
        settings = load_settings(policy=policy)
        engine = Engine(
            settings.open(store),
            settings.policy,
            on_error=on_error,
            namespace=namespace,
            repeats=repeats,
            forced=settings.forced,
            meter=HttpMeter(budget, prices),
        )
        self._set_up(engine, ignore_headers, transport)

    @classmethod
    def _over(
        cls, engine: Engine, ignore_headers: Iterable[str] = (), transport: Inner | None = None
    ) -> Self:
        """For lmcache's own callers, which have read the settings and made the engine."""
        made = cls.__new__(cls)
        made._set_up(engine, ignore_headers, transport)
        return made

    def _set_up(self, engine: Engine, ignore_headers: Iterable[str], inner: Inner | None) -> None:
        if not isinstance(inner, Inner | None):
            raise TypeError(f"transport is a {type(inner).__name__}; give an httpx2 transport")
        if isinstance(ignore_headers, str):
            raise TypeError(f"ignore_headers is one string; give a list: [{ignore_headers!r}]")
        self._engine = engine
        self._ignored_headers = frozenset(name.strip().lower() for name in ignore_headers)
        self._blocking = BlockingLink(inner)
        self._async = AsyncLink(inner)

    @property
    def store(self) -> LmCacheStore:
        return self._engine.store

    def report(self) -> Report:
        """What the calls through this object have spent and saved so far."""
        return self._engine.ledger.report()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return drive(self._handle(request, self._blocking))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._handle(request, self._async)

    def close(self) -> None:
        """Closes the connections, unless a call is using them. The transport can still be used."""
        self._blocking.hang_up()

    async def aclose(self) -> None:
        await self._async.hang_up()

    async def _handle(self, request: httpx2.Request, link: Link) -> httpx2.Response:
        question = HttpQuestion(request, self._ignored_headers)
        try:
            question.read_controls()
        except ValueError as error:
            return refusal(400, "invalid_request_error", str(error))
        if question.api:  # Any other body, such as an upload, streams through unread.
            question.read_body(await link.read(request))
        if question.role is None:
            started = self._engine.start(question, question.policy, on_loop=link.on_loop)
        else:
            with scope(role=question.role):
                started = self._engine.start(question, question.policy, on_loop=link.on_loop)
        if not isinstance(started, Call):
            return _hit(started, question)
        try:
            answered = await link.step(self._answer_without_provider(started, question))
            return answered or await go_live(link, started, question)
        except LmCacheFailure as error:
            return marked(self._refusal(error, question), started.status, started.key)
        except BaseException as error:
            started.close(was_cancelled=not isinstance(error, Exception))
            raise

    async def _answer_without_provider(
        self, call: Call, question: HttpQuestion
    ) -> httpx2.Response | None:
        """A hit or a refusal, with the call closed. None means that it may go live."""
        try:
            hit = await call.find(question.request.extensions.get("timeout", {}).get("read"))
            if hit is None:
                await call.admit()
                return None
            response = _hit(hit, question)
        except (CacheMissError, LmCacheFailure, BudgetExceededError) as error:
            response = marked(self._refusal(error, question), call.status, call.key)
        await call.aclose()
        return response

    def _refusal(self, error: Exception, question: HttpQuestion) -> httpx2.Response:
        """A response and not an exception, which the SDKs would hide or retry."""
        if isinstance(error, BudgetExceededError):
            return refusal(402, "budget_exceeded", str(error))
        if isinstance(error, LmCacheFailure):
            paid = {"answer": error.result.value.body} if error.result else {}
            return refusal(412, "cache_failure", str(error), **paid)
        message = str(error)
        if question.bypass:
            message = (
                f"{question.request.method} {question.fingerprint} was not sent (policy "
                f"cache-only), and is never cached ({question.bypass})"
            )
        return refusal(412, "cache_miss", message)


def _hit(found: Metered[Any], question: HttpQuestion) -> httpx2.Response:
    return replay(
        question.served(found.value), CacheStatus.HIT, found.cache.key if found.cache else None
    )
