"""The way to the provider, for a caller that awaits and for one that blocks.

The transport's logic is written once, as coroutines over a `Link`. A blocking link never suspends.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Protocol, cast

import httpx2

from lmcache.support.client_pool import ClientPool, SharedClient
from lmcache.support.waiting import run_blocking

NextChunk = Callable[[], Awaitable[bytes | None]]

UPSTREAM = "lmcache_upstream"
"""A request's extension: the httpx2 transport that is to carry this one call, if it goes live."""

# As the SDKs' own clients have them.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


class Link(Protocol):
    runs_on_any_loop: bool

    async def read(self, request: httpx2.Request) -> bytes: ...

    async def send(self, request: httpx2.Request, on_ready: Callable[[], None]) -> httpx2.Response:
        """Calls `on_ready` once it has a client, which can take a second to build."""

    def chunks(self, response: httpx2.Response) -> NextChunk:
        """Gives the body, decompressed, and then None."""

    async def close(self, response: httpx2.Response) -> None: ...


class BlockingLink:
    runs_on_any_loop = False

    def __init__(self, inner: object) -> None:
        self._inner = inner
        self.clients = ClientPool(self._new_client, self._close_client)

    def _new_client(self) -> httpx2.Client:
        if not isinstance(self._inner, httpx2.BaseTransport | None):
            raise TypeError("a sync client needs a sync inner transport, such as HTTPTransport")
        if self._inner and self.clients.is_inherited:
            self._inner.close()  # Only this process's copies of the parent's sockets.
        # A client and not a bare transport, which would ignore HTTPS_PROXY and NO_PROXY.
        return httpx2.Client(transport=self._inner, limits=_LIMITS)

    @staticmethod
    async def _close_client(client: httpx2.Client) -> None:
        client.close()

    async def read(self, request: httpx2.Request) -> bytes:
        return request.read()

    async def send(self, request: httpx2.Request, on_ready: Callable[[], None]) -> httpx2.Response:
        if own := request.extensions.get(UPSTREAM):
            response: httpx2.Response = own.handle_request(request)
            return response
        async with (shared := self.clients.current()) as client:
            on_ready()
            return await _keeping(shared, client.send(request, stream=True))

    def chunks(self, response: httpx2.Response) -> NextChunk:
        body = response.iter_bytes()

        async def next_chunk() -> bytes | None:
            return next(body, None)

        return next_chunk

    async def close(self, response: httpx2.Response) -> None:
        response.close()


class AsyncLink:
    def __init__(self, inner: object) -> None:
        self._inner = inner
        self.runs_on_any_loop = inner is None
        self.clients = ClientPool(self._new_client, httpx2.AsyncClient.aclose)

    def _new_client(self) -> httpx2.AsyncClient:
        if not isinstance(self._inner, httpx2.AsyncBaseTransport | None):
            raise TypeError(
                "an async client needs an async inner transport, such as AsyncHTTPTransport"
            )
        return httpx2.AsyncClient(transport=self._inner, limits=_LIMITS)

    async def read(self, request: httpx2.Request) -> bytes:
        return await request.aread()

    async def send(self, request: httpx2.Request, on_ready: Callable[[], None]) -> httpx2.Response:
        if own := request.extensions.get(UPSTREAM):
            response: httpx2.Response = await own.handle_async_request(request)
            return response
        async with (shared := self.clients.current()) as client:
            on_ready()
            return await _keeping(shared, await client.send(request, stream=True))

    def chunks(self, response: httpx2.Response) -> NextChunk:
        body = response.aiter_bytes()
        return lambda: anext(body, None)

    async def close(self, response: httpx2.Response) -> None:
        await response.aclose()


async def _keeping(client: SharedClient[Any], response: httpx2.Response) -> httpx2.Response:
    """Several SDK clients may share a transport, and one that closes must spare the others."""
    if not response.is_closed:
        await client.__aenter__()
        response.stream = _Body(response.stream, client)
    return response


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response's body, whose client stays open until it is closed."""

    def __init__(self, body: Any, client: SharedClient[Any]) -> None:
        self._body, self._client = body, client

    def __iter__(self) -> Iterator[bytes]:
        yield from self._body

    def __aiter__(self) -> AsyncIterator[bytes]:
        return cast(AsyncIterator[bytes], aiter(self._body))

    def close(self) -> None:
        try:
            self._body.close()
        finally:
            run_blocking(self._client.__aexit__())

    async def aclose(self) -> None:
        try:
            await self._body.aclose()
        finally:
            await self._client.__aexit__()
