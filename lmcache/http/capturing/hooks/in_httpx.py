"""The hook in httpx2 and httpx: in the transports that use the network, and so in no mock."""

from __future__ import annotations

from functools import wraps
from typing import TYPE_CHECKING, Any

from . import asking, calls, in_use
from .calls import Call, Reply
from .mocks import is_mock

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator

_FAILURES = (calls.TimedOut, calls.Broken)


def hooks(httpx: Any) -> calls.Hooks:
    blocking = httpx.HTTPTransport.handle_request
    awaiting = httpx.AsyncHTTPTransport.handle_async_request

    def own_error(error: Exception) -> Any:
        if isinstance(error, calls.TimedOut):
            return httpx.ReadTimeout("timed out")
        return httpx.ReadError(str(error))

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, reply: Reply) -> None:
            self._reply = reply

        def __iter__(self) -> Iterator[bytes]:
            try:
                while (chunk := calls.drive(self._reply.read())) is not None:
                    yield chunk
            except _FAILURES as error:
                raise own_error(error) from None

        async def __aiter__(self) -> AsyncIterator[bytes]:
            try:
                while (chunk := await self._reply.read()) is not None:
                    yield chunk
            except _FAILURES as error:
                raise own_error(error) from None

        def close(self) -> None:
            calls.drive(self._reply.close())

        async def aclose(self) -> None:
            await self._reply.close()

    def response_for(reply: Reply) -> Any:
        return httpx.Response(
            reply.status, headers=calls.as_bytes(reply.headers), stream=Body(reply)
        )

    def request_for(live: Call, asked: Any) -> Any:
        timeout = {**asked.extensions.get("timeout", {}), "read": live.read_timeout}
        return httpx.Request(
            live.method,
            asked.url,
            headers=calls.as_bytes(live.headers),
            stream=httpx.ByteStream(live.body),
            extensions={**asked.extensions, "timeout": timeout},
        )

    @wraps(blocking)
    def handle_request(self: Any, request: Any) -> Any:
        async def send(live: Call) -> Reply:
            with asking.sending():
                response = blocking(self, request_for(live, request))
            headers = calls.decompressed(response.headers.raw)
            return calls.blocking_reply(
                response.status_code, headers, response.iter_bytes(), response.close
            )

        url = str(request.url)
        wanted = asking.wanted(request.method, url)
        if wanted and not is_mock(blocking, type(self._pool).handle_request):
            call = _call(self, request, url, request.read() if wanted == calls.BODY else None, True)
            try:
                if reply := calls.drive(asking.ask(call, in_use.using(self, send))):
                    return response_for(reply)
            except _FAILURES as error:
                raise own_error(error) from None
        return blocking(self, request)

    @wraps(awaiting)
    async def handle_async_request(self: Any, request: Any) -> Any:
        async def send(live: Call) -> Reply:
            with asking.sending():
                response = await awaiting(self, request_for(live, request))
            chunks = response.aiter_bytes()

            async def read() -> bytes | None:
                async for chunk in chunks:
                    return bytes(chunk)
                return None

            headers = calls.decompressed(response.headers.raw)
            return Reply(response.status_code, headers, read, response.aclose)

        url = str(request.url)
        wanted = asking.wanted(request.method, url)
        if wanted and not is_mock(awaiting, type(self._pool).handle_async_request):
            body = await request.aread() if wanted == calls.BODY else None
            call = _call(self, request, url, body, False)
            try:
                if reply := await asking.ask(call, in_use.using(self, send)):
                    return response_for(reply)
            except _FAILURES as error:
                raise own_error(error) from None
        return await awaiting(self, request)

    return [
        (httpx.HTTPTransport, "handle_request", handle_request),
        (httpx.AsyncHTTPTransport, "handle_async_request", handle_async_request),
        in_use.closing_late(httpx.HTTPTransport, "close"),
        in_use.closing_late(httpx.HTTPTransport, "__exit__"),
        in_use.aclosing_late(httpx.AsyncHTTPTransport, "aclose"),
        in_use.aclosing_late(httpx.AsyncHTTPTransport, "__aexit__"),
    ]


def _call(transport: Any, request: Any, url: str, body: bytes | None, blocks: bool) -> Call:
    return Call(
        request.method,
        url,
        calls.as_text(request.headers.raw),
        body,
        request.extensions.get("timeout", {}).get("read"),
        blocks,
        getattr(transport._pool, "_uds", None),
    )
