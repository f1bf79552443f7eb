"""Hands the calls that the hooks catch to a `CachingTransport`."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import httpx2

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.policy import CACHE_ONLY
from lmcache.http.capturing.hooks import calls
from lmcache.http.capturing.hooks.calls import Call, Reply
from lmcache.http.capturing.hooks.targets import Targets
from lmcache.http.capturing.inner_caches import InnerCaches
from lmcache.http.links import UPSTREAM
from lmcache.http.question import BYPASS, HttpQuestion
from lmcache.http.replies import REFUSAL
from lmcache.http.transport import CachingTransport
from lmcache.wire.telemetry import is_telemetry

# Two servers on Unix sockets may have one URL, so this header is keyed. It is not sent.
_SOCKET = "lmcache-unix-socket"
_VIA = ("via", "1.1 lmcache")
_ID = re.compile(
    r"(?<=/)(?=[^/]*[0-9])[^/]{8,}"
)  # So that one API's requests are counted together.
_SIGNED = re.compile(r"SignedHeaders=([^,\s]+)")


class Bridge:
    """Answers caught calls from `transport`, and tells `on_refusal` of each that it refuses."""

    def __init__(
        self, transport: CachingTransport, targets: Targets, on_refusal: Callable[[str], None]
    ) -> None:
        self.transport = transport
        self.targets = targets
        self.is_offline = transport._engine.policy is CACHE_ONLY
        self.inner_caches = InnerCaches(transport._engine)
        self._on_refusal = on_refusal

    def has_made(self, event: CallEvent) -> bool:
        question = event.question
        upstream = isinstance(question, HttpQuestion) and question.request.extensions.get(UPSTREAM)
        return isinstance(upstream, _Upstream) and upstream.bridge is self

    async def answer(self, call: Call, send: "calls.Send") -> Reply | None:
        """None if the client is to send the call itself, just as it is."""
        upstream = _Upstream(self, call, send)
        request = _request_for(call, upstream)
        transport = self.inner_caches.transport if call.is_handled else self.transport
        if call.body is None or not transport._is_call(request):
            if not self.targets.is_model_host(call.url):
                return None
            # The cache only counts it, or refuses it.
            upstream.is_only_asking = True
            request.extensions[BYPASS] = f"{request.method} {_ID.sub('*', request.url.path)}"
        try:
            if call.blocks:
                response = transport.handle_request(request)
            else:
                response = await transport.handle_async_request(request)
        except httpx2.RequestError as error:
            upstream.raise_for_caller(error)
        reply = _reply_for(response, upstream)
        if message := response.extensions.get(REFUSAL):
            if not is_telemetry(request.url.path):
                self._on_refusal(message)
        elif upstream.is_only_asking:
            await reply.close()
            return None
        return reply


def _request_for(call: Call, upstream: "_Upstream") -> httpx2.Request:
    # A body that was read has no need of chunks.
    headers = [each for each in call.headers if each[0].lower() != "transfer-encoding"]
    if call.unix_socket:
        headers.append((_SOCKET, str(call.unix_socket)))
    if call.is_handled:
        headers.append(_VIA)
    timeout = {"connect": None, "read": call.read_timeout, "write": None, "pool": None}
    request = httpx2.Request(
        call.method,
        f"http{call.url[2:]}" if call.url.startswith("ws") else call.url,
        headers=calls.as_bytes(headers),
        stream=httpx2.ByteStream(call.body or b""),
        extensions={UPSTREAM: upstream, "timeout": timeout},
    )
    request.read()
    return request


def _reply_for(response: httpx2.Response, upstream: "_Upstream") -> Reply:
    stream = response.stream
    headers = calls.as_text(response.headers.raw)
    if upstream.call.blocks:
        assert isinstance(stream, httpx2.SyncByteStream)

        def chunks() -> Iterator[bytes]:
            try:
                yield from stream
            except httpx2.RequestError as error:
                upstream.raise_for_caller(error)

        return calls.blocking_reply(response.status_code, headers, chunks(), stream.close)
    assert isinstance(stream, httpx2.AsyncByteStream)
    body = aiter(stream)

    async def read() -> bytes | None:
        try:
            return await anext(body, None)
        except httpx2.RequestError as error:
            upstream.raise_for_caller(error)

    return Reply(response.status_code, headers, read, stream.aclose)


class _ClientError(httpx2.TransportError):
    """Carries a client library's own error through the transport. Its words may hold a secret."""

    upstream: "_Upstream | None" = None  # One that is replayed has only its message.

    def __init__(self, error: Exception, upstream: "_Upstream") -> None:
        super().__init__(type(error).__name__)
        self.error = error
        self.upstream = upstream


class _Upstream(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Carries one call by the connection of the client that made it."""

    def __init__(self, bridge: Bridge, call: Call, send: "calls.Send") -> None:
        self.bridge = bridge
        self.call = call
        self.is_only_asking = False
        self._send = send

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return calls.drive(self.handle_async_request(request))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self.is_only_asking:
            return httpx2.Response(204, stream=httpx2.ByteStream(b""))
        body = request.read()
        live = self.call._replace(
            headers=self._headers(request, len(body)),
            body=body,
            read_timeout=request.extensions.get("timeout", {}).get("read"),
        )
        with self.errors_for_transport():
            reply = await self._send(live)
        headers = calls.as_bytes(reply.headers)
        return httpx2.Response(reply.status, headers=headers, stream=_Body(reply, self))

    def _headers(self, request: httpx2.Request, size: int) -> "calls.Headers":
        """The transport's, but those that the client has signed stay as they were."""
        signature = _SIGNED.search(request.headers.get("authorization", ""))
        signed = set(signature[1].split(";") if signature else ())
        given = self.call.headers
        dropped = signed | {_SOCKET, "content-length"}
        headers = [h for h in calls.as_text(request.headers.raw) if h[0].lower() not in dropped]
        if self.call.is_handled and _VIA in headers:
            headers.remove(_VIA)
        headers += [h for h in given if h[0].lower() in signed - {"content-length"}]
        if size or request.method != "GET":
            headers.append(("Content-Length", str(size)))
        return headers

    @contextmanager
    def errors_for_transport(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise _ClientError(error, self) from None

    def raise_for_caller(self, error: httpx2.RequestError) -> NoReturn:
        # A call that waited for another's may be in another library.
        if isinstance(error, _ClientError) and error.upstream is self:
            raise error.error from error.error.__cause__
        if isinstance(error, httpx2.TimeoutException):
            raise calls.TimedOut from None
        raise calls.Broken(str(error)) from None


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, reply: Reply, upstream: _Upstream) -> None:
        self._reply = reply
        self._upstream = upstream

    def __iter__(self) -> Iterator[bytes]:
        with self._upstream.errors_for_transport():
            while (chunk := calls.drive(self._reply.read())) is not None:
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._upstream.errors_for_transport():
            while (chunk := await self._reply.read()) is not None:
                yield chunk

    def close(self) -> None:
        calls.drive(self._reply.close())

    async def aclose(self) -> None:
        await self._reply.close()
