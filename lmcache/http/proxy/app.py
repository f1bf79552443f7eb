"""The proxy: `CachingTransport` as an ASGI application, at /NAME/... for each upstream."""

import asyncio
import hmac
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from functools import lru_cache
from typing import Any

import httpx2

from lmcache.cache.errors import LmCacheFailure
from lmcache.cache.limits import MAX_REQUEST_BYTES
from lmcache.http.proxy import upstreams
from lmcache.http.replies import REFUSAL, refusal
from lmcache.http.transport import CachingTransport

logger = logging.getLogger("lmcache")

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
_Headers = list[tuple[bytes, bytes]]

_is_loopback = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE).fullmatch
_OF_ONE_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer "
    b"transfer-encoding upgrade http2-settings expect".split()
)
_OF_THIS_REQUEST = _OF_ONE_HOP | {b"host", b"content-length", b"origin"}
# How long an answer may take is for the client to say: it hangs up when it has had enough.
_EXTENSIONS = {"timeout": httpx2.Timeout(None, connect=30).as_dict()}


class _Refused(Exception):
    def __init__(self, code: int, kind: str, message: str) -> None:
        self.response = refusal(code, kind, message)


class Proxy:
    """With a `secret`, the upstreams are at /SECRET/NAME/..., out of other users' reach.

    `aliases` are paths, from /NAME on, that stand for others. `on_refusal` is told of each call
    that the cache refuses, since a program may swallow the error.
    """

    def __init__(
        self,
        transport: CachingTransport,
        named: Mapping[str, httpx2.URL],
        *,
        secret: str = "",
        aliases: Mapping[str, str] | None = None,
        on_refusal: Callable[[str], None] = lambda message: None,
        max_request_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        self.transport = transport
        self.root = f"/{secret}" if secret else ""
        self._on_refusal = on_refusal
        self._upstreams = named
        self._aliases = aliases or {}
        self._max_request_bytes = max_request_bytes
        self._route = lru_cache(maxsize=256)(self._find_route)  # Parsing a URL is slow.

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            _check_caller(scope["headers"])
            url = self._route(scope["raw_path"], scope["query_string"])
            body = await self._read_body(scope["headers"], receive)
        except _Refused as refused:
            await _hand_over(refused.response, send)
            return
        if body is None:
            return
        headers = _without(_OF_THIS_REQUEST, scope["headers"])
        request = httpx2.Request(
            scope["method"], url, headers=headers, content=body, extensions=_EXTENSIONS
        )
        answering = asyncio.create_task(self._answer(request, send))
        # When the client leaves, so does its call: the engine decides what goes on without it.
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((answering, hang_up), return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            if answering.cancel():
                await asyncio.wait([answering])

    def _find_route(self, raw_path: bytes, query: bytes) -> httpx2.URL:
        root = f"{self.root}/".encode()
        if not hmac.compare_digest(raw_path[: len(root)], root):
            raise _Refused(404, "not_found_error", "this is not the address of an upstream")
        asked = raw_path[len(self.root) :].decode("latin-1")
        name, slash, path = self._aliases.get(asked, asked)[1:].partition("/")
        if name not in self._upstreams:
            names = ", ".join(f"/{each}" for each in self._upstreams)
            raise _Refused(
                404,
                "not_found_error",
                f"no upstream is named {name!r}; start the path with one of {names}, "
                "or add one with --upstream NAME=URL",
            )
        try:
            return upstreams.joined(self._upstreams[name], slash + path, query)
        except ValueError as error:
            raise _Refused(400, "invalid_request_error", str(error)) from None

    async def _read_body(self, headers: _Headers, receive: Receive) -> bytes | None:
        """None if the client left before it had sent it all."""
        declared = next((int(value) for name, value in headers if name == b"content-length"), 0)
        chunks, size = [], 0
        while max(size, declared) <= self._max_request_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if not message.get("more_body") and size <= self._max_request_bytes:
                return b"".join(chunks)
        limit = f"the proxy's limit of {self._max_request_bytes:,} bytes"
        raise _Refused(413, "request_too_large", f"the request is larger than {limit}")

    async def _answer(self, request: httpx2.Request, send: Send) -> None:
        try:
            response = await self.transport.handle_async_request(request)
        except Exception as error:
            response = _failure(request, error)
        else:
            if message := response.extensions.get(REFUSAL):
                self._on_refusal(message)
        try:
            await _hand_over(response, send)
        except Exception as error:
            # Left unended, the response makes the server drop the connection, so that the client
            # does not take half an answer for a whole one.
            logger.warning("a response from %s broke off: %s", request.url.host, _cause(error))


def _check_caller(headers: _Headers) -> None:
    """A web page can reach loopback, and by a DNS name of its own could read the answers too."""
    found = dict(headers)
    host = found.get(b"host", b"")
    if not _is_loopback(host):
        raise _Refused(403, "permission_error", "the Host header must be 127.0.0.1 or localhost")
    is_foreign = found.get(b"origin") not in (None, b"http://" + host)
    if is_foreign or found.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
        raise _Refused(403, "permission_error", "requests from another Origin are refused")


def _without(names: frozenset[bytes], headers: Iterable[tuple[bytes, bytes]]) -> _Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


async def _hand_over(response: httpx2.Response, send: Send) -> None:
    body = response.stream
    assert isinstance(body, httpx2.AsyncByteStream)
    try:
        headers = _without(_OF_ONE_HOP, response.headers.raw)
        await send(
            {"type": "http.response.start", "status": response.status_code, "headers": headers}
        )
        async for chunk in body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    finally:
        await response.aclose()
    await send({"type": "http.response.body"})


def _failure(request: httpx2.Request, error: Exception) -> httpx2.Response:
    upstream = f"{request.url.scheme}://{request.url.netloc.decode()}"
    code = 504 if isinstance(error, httpx2.TimeoutException) else 502
    return refusal(code, "upstream_error", f"no answer from {upstream}: {_cause(error)}")


def _cause(error: Exception) -> str:
    """Other errors' own words may quote a header or a URL, and so a credential."""
    is_safe = isinstance(error, httpx2.NetworkError | LmCacheFailure | ImportError)
    if isinstance(error, httpx2.RemoteProtocolError):
        return "it closed the connection early, or does not speak HTTP"
    return f"{type(error).__name__}: {error}" if is_safe and str(error) else type(error).__name__
