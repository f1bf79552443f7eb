"""The hook in aiohttp: a middleware after the client's own, which needs version 3.12."""

from __future__ import annotations

import asyncio
import http.client
import inspect
from functools import wraps
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from . import asking, calls, in_use
from .calls import Call, Reply
from .mocks import is_mock
from .patches import CannotHook

if TYPE_CHECKING:
    from collections.abc import Callable


def hooks(aiohttp: Any) -> calls.Hooks:
    original = aiohttp.ClientSession._request
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        raise CannotHook

    @wraps(original)
    async def _request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if is_mock(original):
            return await original(session, method, str_or_url, **options)
        timeout = options.get("timeout", session.timeout)
        if not isinstance(timeout, aiohttp.ClientTimeout):
            timeout = aiohttp.ClientTimeout() if timeout is None else session.timeout

        async def middleware(request: Any, handler: Any) -> Any:
            return await _answer(aiohttp, original, request, timeout) or await handler(request)

        own = session._middlewares if options.get("middlewares") is None else options["middlewares"]
        options["middlewares"] = (*(own or ()), middleware)
        return await original(session, method, str_or_url, **options)

    return [
        (aiohttp.ClientSession, "_request", _request),
        in_use.aclosing_late(aiohttp.BaseConnector, "close"),
        in_use.aclosing_late(aiohttp.TCPConnector, "close"),
    ]


async def _answer(aiohttp: Any, original: Any, request: Any, timeout: Any) -> Any:
    wanted = asking.wanted(request.method, str(request.url))
    if not wanted:
        return None
    body = None
    if wanted == calls.BODY:
        body = await request.body.as_bytes() if request.body else b""
    connector = request.session.connector
    # It compresses as it sends, so the cache is given a body that is not compressed yet.
    unsent = "content-encoding" if request.compress else ""

    async def send(live: Call) -> Reply:
        """In a session of its own, which adds nothing, and has none of the caller's deadlines."""
        session = aiohttp.ClientSession(
            connector=connector,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "User-Agent", "Content-Type"),
        )
        limits = {"connect": timeout.connect, "sock_connect": timeout.sock_connect}
        dropped = "content-length" if request.compress else ""
        async with session:  # Closing it leaves the connector and the response alone.
            with asking.sending():
                response = await original(
                    session,
                    live.method,
                    request.url,
                    data=live.body or None,
                    headers=[h for h in live.headers if h[0].lower() != dropped],
                    compress=request.compress or None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(sock_read=live.read_timeout, **limits),
                    ssl=request.ssl,
                    server_hostname=request.server_hostname,
                    proxy=request.proxy,
                    proxy_headers=_proxy_headers(request),
                )

        async def read() -> bytes | None:
            return await response.content.readany() or None

        async def close() -> None:
            response.close()

        return Reply(response.status, calls.decompressed(response.raw_headers), read, close)

    call = Call(
        request.method,
        str(request.url),
        [h for h in calls.as_text(request.headers.items()) if h[0].lower() != unsent],
        body,
        timeout.sock_read,
        blocks=False,
        unix_socket=connector.path if isinstance(connector, aiohttp.UnixConnector) else None,
    )
    try:
        reply = await asking.ask(call, in_use.using(connector, send))
    except (calls.TimedOut, calls.Broken) as error:
        raise _own_error(aiohttp, error) from None
    return reply and _response_for(aiohttp, request, reply)


def _proxy_headers(request: Any) -> dict[str, str]:
    login = {"Proxy-Authorization": request.proxy_auth.encode()} if request.proxy_auth else {}
    return {**(request.proxy_headers or {}), **login}


def _own_error(aiohttp: Any, error: Exception) -> Any:
    if isinstance(error, calls.TimedOut):
        return aiohttp.SocketTimeoutError("Timeout on reading data from socket")
    return aiohttp.ClientConnectionError(str(error)) if isinstance(error, calls.Broken) else error


def _response_for(aiohttp: Any, request: Any, reply: Reply) -> Any:
    loop = asyncio.get_running_loop()
    parts = {
        "writer": None,
        "continue100": None,
        "timer": request._timer,
        "request_info": request.request_info,
        "traces": request._traces,
        "loop": loop,
        "session": request.session,
    }
    if "stream_writer" in inspect.signature(aiohttp.ClientResponse.__init__).parameters:
        parts["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **parts)
    headers = aiohttp.client_reqrep.CIMultiDict(reply.headers)
    response.version = aiohttp.HttpVersion11
    response.status, response.reason = reply.status, http.client.responses.get(reply.status, "")
    response._headers = aiohttp.client_reqrep.CIMultiDictProxy(headers)
    response._raw_headers = tuple(calls.as_bytes(reply.headers))
    response._raw_cookie_headers = tuple(headers.getall("set-cookie", ()))
    connection = _Connection(aiohttp, reply, request._timer)
    response.content, response._connection, response._closed = connection.content, connection, False
    response.content.on_eof(response._response_eof)
    return response


class _Connection:
    """Stands for a response's connection and protocol, and feeds it the reply's body."""

    protocol = transport = None
    connected = True

    def __init__(self, aiohttp: Any, reply: Reply, timer: object) -> None:
        loop = asyncio.get_running_loop()
        self.content = aiohttp.StreamReader(self, 1 << 16, timer=timer, loop=loop)
        self._reading_paused = False
        self._callbacks: list[Callable[[], object]] = []
        self._feeding = loop.create_task(self._feed(aiohttp, reply))
        self._is_reading = False
        self._is_closed = False

    async def _feed(self, aiohttp: Any, reply: Reply) -> None:
        try:
            self._is_reading = True
            while not self._is_closed and (chunk := await reply.read()) is not None:
                self.content.begin_http_chunk_receiving()
                self.content.feed_data(chunk)
                self.content.end_http_chunk_receiving()
            self._is_reading = False
            self.content.feed_eof()
        except Exception as error:
            self.content.set_exception(_own_error(aiohttp, error))
        finally:
            self._is_reading = False
            await reply.close()

    def add_callback(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)

    def close(self) -> None:
        self._is_closed = True
        if self._is_reading and not self._feeding.get_loop().is_closed():
            self._feeding.cancel()
        while self._callbacks:
            self._callbacks.pop()()

    release = close

    def pause_reading(self) -> None:
        """The cache keeps the whole of a reply anyway."""

    def resume_reading(self, resume_parser: bool = True) -> None:
        """Reading is never paused."""
