"""The life of a call through an official SDK, the same for every wire API."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial

from lmcache.lm.cost import Metered
from lmcache.lm.errors import LmError, LmProviderError
from lmcache.lm.remote import Dispatch, RemoteLm, dispatch
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.lm.stream import StreamEvent, replay
from lmcache.providers.bill import Bill
from lmcache.providers.exchange import BadReply, Exchange
from lmcache.providers.sdk import Client, ClientFactory
from lmcache.providers.translator import Translator
from lmcache.support.client_pool import ClientPool
from lmcache.support.hosts import is_loopback
from lmcache.wire.credentials import credentials_in
from lmcache.wire.fields import error_message
from lmcache.wire.prices import ModelAt, price_reply
from lmcache.wire.secrets import remember_secrets, scrub, secret_values

# How a provider turns down a continuation. 200 is an error inside a stream or a body.
_CONTINUATION_REFUSED = {200, 400, 404, 410, 422, 501}
_LONGEST_MESSAGE = 2000


class SdkLm(RemoteLm):
    """Sends JSON through the SDK's `post`, which keeps its auth, retries and timeouts.

    The SDKs' typed methods would refuse fields that compatible servers take, and hide some of
    what those send back.
    """

    def __init__(
        self, id: str, translator: Translator, factory: ClientFactory, fingerprint: str
    ) -> None:
        self._id = id
        self._translator = translator
        self._factory = factory
        self._fingerprint = fingerprint
        self._clients = ClientPool(factory.build, Client.aclose)
        self._continuations_ignored = False
        remember_secrets(self, factory.secrets())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._fingerprint}>"

    def id(self) -> str:
        return self._id

    def fingerprint(self) -> str:
        return self._fingerprint

    async def complete(self, request: LmRequest) -> Metered[LmResponse]:
        events = [event async for event in self._call(request, False, None) if event.metered]
        assert events[-1].metered
        return events[-1].metered

    def stream(self, request: LmRequest) -> AsyncGenerator[StreamEvent, None]:
        """Deltas as they arrive, then one event whose `metered` is the whole answer."""
        return self._call(request, True, dispatch.get())

    async def aclose(self) -> None:
        """Closes connections, once calls in flight have ended. A later call opens new ones."""
        await self._clients.aclose()

    def _only_sends(self) -> bool:
        kind = type(self)
        is_patched = not vars(self).keys().isdisjoint(("complete", "stream"))
        return kind.complete is SdkLm.complete and kind.stream is SdkLm.stream and not is_patched

    def _runs_on_any_loop(self) -> bool:
        return self._factory.suits_any_loop()

    def _secrets(self) -> list[str]:
        return self._factory.secrets()

    async def _call(
        self, request: LmRequest, stream: bool, sent_by: Dispatch | None
    ) -> AsyncGenerator[StreamEvent, None]:
        sent_by = sent_by or dispatch.get() or Dispatch({})
        headers = sent_by.loopback_headers if is_loopback(self._factory.endpoint.host) else {}
        translator = self._translator
        asked = ModelAt(self._id, self._fingerprint, request.model)
        bill = Bill(sent_by.receipt, partial(price_reply, asked))
        short = None if self._continuations_ignored else translator.continued_body(request)
        for continued in (True, False) if short else (False,):
            body = short if short and continued else translator.body(request)
            exchange = Exchange(translator, body, continued)
            failure = None
            try:
                async with self._clients.current() as client:
                    bill.start(exchange.reader)
                    try:
                        await exchange.send(client, stream, headers)
                        while (deltas := await exchange.next_deltas()) is not None:
                            bill.update()
                            for delta in deltas:
                                yield delta
                        if exchange.reply is not None and not exchange.lost_history:
                            cost, usage = bill.total(), exchange.reader.usage()
                            response = translator.response(exchange.reply, request, usage)
                            # Before closing, which waits: a cancellation there would lose it.
                            for event in _last_events(Metered(response, cost), exchange.spoke):
                                yield event
                            return
                    finally:
                        bill.update()
                        await exchange.aclose()
                    if exchange.reply is not None:
                        bill.total()
            except (LmError, ImportError):
                raise
            except Exception as error:
                failure = self._failure(error, exchange)
            if failure:
                if continued and failure.status in _CONTINUATION_REFUSED and not exchange.spoke:
                    continue
                raise failure  # Out here it has no context: the SDK's error holds the key.
            self._continuations_ignored = True

    def _failure(self, error: Exception, exchange: Exchange) -> LmProviderError:
        http = getattr(error, "response", None) or exchange.http
        status = getattr(http, "status_code", None)
        if exchange.reader.failure or isinstance(error, BadReply):
            message = exchange.reader.failure or str(error)
        elif body := getattr(error, "body", None):
            message = error_message(body)
        else:
            cause = error.__cause__ or error
            message = f"{type(cause).__name__}: {str(cause) or error}"
        secrets = self._secrets()
        with suppress(AttributeError, RuntimeError):  # A token that the client fetched itself.
            secrets += credentials_in((http or error).request.headers.items())  # type: ignore[union-attr]
        message = scrub(message, secrets)[:_LONGEST_MESSAGE]
        outcome = "gave no reply" if status is None else f"failed (HTTP {status})"
        where = scrub(self._factory.endpoint.public, secret_values(*secrets))
        return LmProviderError(f"{self._id} at {where} {outcome}: {message}", status=status)


def _last_events(metered: Metered[LmResponse], had_deltas: bool) -> Iterable[StreamEvent]:
    """A server may answer a request for a stream in one piece."""
    return [StreamEvent(metered=metered)] if had_deltas else replay(metered)
