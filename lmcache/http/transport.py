"""`CachingTransport`: the engine under an httpx2 client."""

import re
from collections.abc import Iterable, Mapping
from typing import Self

from lmcache.cache.engine.question import shown_fingerprint
from lmcache.support.extras import missing_extra

try:
    import httpx2
except ImportError:
    raise missing_extra("proxy", "the HTTP transport") from None

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.context import call_context, scope
from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.engine.items import WholeCall
from lmcache.cache.engine.path import run_call
from lmcache.cache.engine.relay import CallerTimedOut, Relay
from lmcache.cache.errors import CacheMissError, LmCacheFailure
from lmcache.cache.policy import CACHE_ONLY, NEVER, LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.settings import load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.http.batches import by_item
from lmcache.http.envelope import header_in
from lmcache.http.links import UPSTREAM, AsyncLink, BlockingLink, Link
from lmcache.http.live_body import LiveBody
from lmcache.http.meter import HttpMeter
from lmcache.http.question import HttpQuestion
from lmcache.http.replies import as_read_by, marked, refusal, replay
from lmcache.http.sender import HttpSender, StatusError
from lmcache.runtime.budget import Budget, BudgetExceededError
from lmcache.runtime.building import build_engine
from lmcache.stores.disk import PathLike
from lmcache.support.waiting import run_blocking
from lmcache.wire.apis.named_paths import NamedPaths
from lmcache.wire.bodies import BodyTooLargeError
from lmcache.wire.prices import Price

_VIA = re.compile(r"1\.1 lmcache(?: \(sample ([0-9]{1,60})\))?")
_QUESTION = "lmcache_question"  # The extension that spares a caught call a second parse.

Inner = httpx2.BaseTransport | httpx2.AsyncBaseTransport


class CachingTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Caches the model calls of an httpx2 client, sync or async, and passes on all others.

    `store` and `policy` default to the settings, as do `cache_paths`, which name other POSTs to
    cache, and `masks` and `ignore_fields`. The last two and `ignore_headers` are left out of the
    key. `transport` carries the live calls, where httpx2's defaults will not do.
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
        cache_paths: Iterable[str] | None = None,
        masks: Iterable[str] | None = None,
        ignore_fields: Iterable[str] | None = None,
        budget: Budget | None = None,
        prices: Mapping[str, Price] | None = None,
        transport: Inner | None = None,
    ) -> None:
        engine = build_engine(
            store,
            policy,
            meter=HttpMeter(budget, prices),
            on_error=on_error,
            namespace=namespace,
            repeats=repeats,
            masks=masks,
            ignore_fields=ignore_fields,
        )
        self._set_up(engine, ignore_headers, transport, cache_paths)

    @classmethod
    def _over(
        cls,
        engine: Engine,
        ignore_headers: Iterable[str] = (),
        transport: Inner | None = None,
        cache_paths: Iterable[str] | None = None,
    ) -> Self:
        """For lmcache's own callers, which have read the settings and made the engine."""
        made = cls.__new__(cls)
        made._set_up(engine, ignore_headers, transport, cache_paths)
        return made

    def _set_up(
        self,
        engine: Engine,
        ignore_headers: Iterable[str],
        inner: Inner | None,
        cache_paths: Iterable[str] | None,
    ) -> None:
        if not isinstance(inner, Inner | None):
            raise TypeError(f"transport is a {type(inner).__name__}; give an httpx2 transport")
        if isinstance(ignore_headers, str):
            raise TypeError(f"ignore_headers is one string; give a list: [{ignore_headers!r}]")
        self._engine = engine
        self._ignored_headers = frozenset(name.strip().lower() for name in ignore_headers)
        self._cache_paths = NamedPaths(
            load_settings().cache_paths if cache_paths is None else cache_paths
        )
        self._blocking = BlockingLink(inner)
        self._async = AsyncLink(inner)

    @property
    def store(self) -> LmCacheStore:
        return self._engine.store

    def report(self) -> Report:
        """What the calls through this object have spent and saved so far."""
        return self._engine.report()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return run_blocking(self._handle(request, self._blocking))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._handle(request, self._async)

    def close(self) -> None:
        """Closes the connections, unless a call is using them. The transport can still be used."""
        run_blocking(self._blocking.clients.aclose())

    async def aclose(self) -> None:
        await self._async.clients.aclose()

    def _is_call(self, request: httpx2.Request) -> bool:
        """False for a request, already read, whose path only ends as a model call's does."""
        question = HttpQuestion(request, self._ignored_headers, self._cache_paths)
        try:
            if question.api:
                question.read_body(request.content)
        except BodyTooLargeError:  # `_handle` refuses it.
            return True
        if question.api:
            request.extensions[_QUESTION] = question
        return question.api is not None

    async def _handle(self, request: httpx2.Request, link: Link) -> httpx2.Response:
        """Runs a request as one call, or a batch as one for each input. Sync clients too."""
        if not isinstance(request, httpx2.Request):
            raise TypeError(
                "CachingTransport goes in a client of httpx2, not of httpx; use an httpx2 client, "
                "or put the code inside `with lmcache.http.capture():`"
            )
        known: HttpQuestion | None = request.extensions.pop(_QUESTION, None)
        question = known or HttpQuestion(request, self._ignored_headers, self._cache_paths)
        try:
            question.read_controls()
        except ValueError as error:
            return refusal(400, "invalid_request_error", str(error))
        if question.api and not known:  # Any other body, such as an upload, streams through unread.
            try:
                question.read_body(await link.read(request))
            except BodyTooLargeError as error:
                return refusal(413, "request_too_large", str(error))
        _defer_to_an_earlier_cache(question)
        if question.api and not question.api.is_served_live:
            question.record_for_offline(self._engine.policy_in(call_context.get(), question.policy))
        kind = WholeCall if question.api and question.api.batch_layout else Call
        if question.role or question.label:
            with scope(role=question.role, label=question.label):
                call = kind(self._engine, question, question.policy)
        else:
            call = kind(self._engine, question, question.policy)
        event, sender = call.event, HttpSender(question, link)
        try:
            if isinstance(call, WholeCall):
                if not isinstance(joined := await by_item(call, link), Call):
                    return joined
                call, event = joined, joined.event
            result = await run_call(call, sender)
        except StatusError as error:
            failure = error.replayed() if event.policy is CACHE_ONLY else sender.whole_response()
            return marked(failure, event.status, event.key)
        except CallerTimedOut:
            raise httpx2.ReadTimeout("timed out", request=request) from None
        except (CacheMissError, LmCacheFailure, BudgetExceededError) as error:
            return marked(
                as_read_by(request, self._refusal(error, question)), event.status, event.key
            )
        if isinstance(result, Relay):
            response = sender.carrying(LiveBody(result, sender))
        elif result.value is not sender.answer:  # A hit, or another caller's answer came first.
            return replay(question.served(result.value), event.status, event.key)
        else:
            response = sender.whole_response() if question.api else sender.upstream
        return marked(response, event.status, event.key, event.reason)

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
                f"{question.request.method} {shown_fingerprint(question)} was not sent (policy "
                f"cache-only), and is never cached ({question.bypass})"
            )
        return refusal(412, "cache_miss", message)


def _defer_to_an_earlier_cache(question: HttpQuestion) -> None:
    """A call that one lmcache has handled is not collapsed or stored again by the next."""
    hops = header_in(question.raw_headers, b"via")
    is_nested = call_context.get().outer and UPSTREAM not in question.request.extensions
    if hops and not is_nested and (via := _VIA.search(hops)):  # Nesting is on purpose.
        question.policy = question.policy or NEVER
        if question.sample is None and via[1]:  # Offline, it is still looked up.
            question.sample = int(via[1])
