"""The life of a call through an official SDK, the same for every wire API."""

import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from lmcache.lm.cost import Cost, Metered, one_call
from lmcache.lm.errors import LmError, LmProviderError
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent, replay
from lmcache.providers.clients import LoopClients
from lmcache.providers.exchange import Exchange
from lmcache.providers.sdk import ClientFactory
from lmcache.providers.wire import BadReply, WireApi, error_message
from lmcache.wire.credentials import credentials_in, redact
from lmcache.wire.prices import listed_usd

# How a provider turns down a continuation. 200 is an error inside a stream or a body.
_CONTINUATION_REFUSED = {200, 400, 404, 410, 422, 501}
_LONGEST_MESSAGE = 2000


class SdkLm:
    """Sends JSON through the SDK's `post`, which keeps its auth, retries and timeouts.

    The SDKs' typed methods would refuse fields that compatible servers take, and hide some of
    what those send back.
    """

    def __init__(self, id: str, api: WireApi, factory: ClientFactory, fingerprint: str) -> None:
        self._id = id
        self._api = api
        self._factory = factory
        self._fingerprint = fingerprint
        self._clients = LoopClients(factory.build)
        self._continuations_ignored = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._fingerprint}>"

    def id(self) -> str:
        return self._id

    def fingerprint(self) -> str:
        return self._fingerprint

    async def complete(self, request: LmRequest) -> Metered[LmResponse]:
        events = [event async for event in self._call(request, stream=False) if event.metered]
        assert events[-1].metered
        return events[-1].metered

    def stream(self, request: LmRequest) -> AsyncGenerator[StreamEvent, None]:
        """Deltas as they arrive, then one event whose `metered` is the whole answer."""
        return self._call(request, stream=True)

    async def aclose(self) -> None:
        """Closes connections, once calls in flight have ended. A later call opens new ones."""
        await self._clients.aclose()

    async def _call(self, request: LmRequest, stream: bool) -> AsyncGenerator[StreamEvent, None]:
        short = None if self._continuations_ignored else self._api.continued_body(request)
        cost = Cost.zero()
        for continued in (True, False) if short else (False,):
            body = short if short and continued else self._api.body(request)
            exchange = Exchange(self._api, continued)
            failure = None
            try:
                async with self._clients.current() as client:
                    started = time.perf_counter()
                    try:
                        await exchange.send(client, body, stream or self._api.must_stream(body))
                        while deltas := await exchange.next_deltas():
                            for delta in deltas:
                                yield delta
                        if exchange.reply is not None:
                            response = self._api.response(exchange.reply, request)
                            cost += self._cost(request, response, time.perf_counter() - started)
                        if not exchange.lost_history:
                            # Before closing, which waits: a cancellation there would lose it.
                            for event in _last_events(Metered(response, cost), exchange.spoke):
                                yield event
                            return
                    finally:
                        await exchange.aclose()
            except (LmError, ImportError):
                raise
            except Exception as error:
                failure = self._failure(error, exchange)
            if failure:
                if continued and failure.status in _CONTINUATION_REFUSED and not exchange.spoke:
                    continue
                raise failure  # Out here it has no context: the SDK's error holds the key.
            self._continuations_ignored = True

    def _cost(self, request: LmRequest, response: LmResponse, seconds: float) -> Cost:
        usd = None
        if response.usage != TokenUsage():  # With no usage the price is unknown, not zero.
            for model in dict.fromkeys([response.model or request.model, request.model]):
                if (usd := listed_usd(self._id, model, response.usage)) is not None:
                    break
        return one_call(response.usage, seconds, usd)

    def _failure(self, error: Exception, exchange: Exchange) -> LmProviderError:
        http = getattr(error, "response", None) or exchange.http
        status = getattr(http, "status_code", None)
        if isinstance(error, BadReply):
            message = str(error)
        elif body := getattr(error, "body", None):
            message = error_message(body)
        else:
            cause = error.__cause__ or error
            message = f"{type(cause).__name__}: {str(cause) or error}"
        secrets = self._factory.secrets()
        with suppress(AttributeError, RuntimeError):  # A token that the client fetched itself.
            secrets += credentials_in((http or error).request.headers.items())  # type: ignore[union-attr]
        message = redact(message, secrets)[:_LONGEST_MESSAGE]
        outcome = "gave no reply" if status is None else f"failed (HTTP {status})"
        return LmProviderError(
            f"{self._id} at {self._factory.endpoint.public} {outcome}: {message}", status=status
        )


def _last_events(metered: Metered[LmResponse], had_deltas: bool) -> Iterable[StreamEvent]:
    """A server may answer a request for a stream in one piece."""
    return [StreamEvent(metered=metered)] if had_deltas else replay(metered)
