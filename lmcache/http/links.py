"""The way to the provider, for a caller that awaits and for one that blocks.

The transport's logic is written once, as coroutines over a `Link`. A blocking link never suspends,
so `drive` can run those coroutines in the caller's own thread, with no event loop.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

import httpx2

from lmcache.http.pools import Pools
from lmcache.support.tasks import run_sync

T = TypeVar("T")
NextChunk = Callable[[], Awaitable[bytes | None]]

UPSTREAM = "lmcache_upstream"
"""A request's extension: the httpx2 transport that is to carry this one call, if it goes live."""

# As the SDKs' own clients have them.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


class Link(Protocol):
    on_loop: bool

    async def step(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a step of the engine, which needs an event loop."""

    async def read(self, request: httpx2.Request) -> bytes: ...

    async def send(self, request: httpx2.Request) -> httpx2.Response: ...

    def chunks(self, response: httpx2.Response) -> NextChunk:
        """Gives the body, decompressed, and then None."""

    async def close(self, response: httpx2.Response) -> None: ...


def drive(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to wait on an event loop")


class BlockingLink:
    on_loop = False

    def __init__(self, inner: object) -> None:
        self._inner = inner
        self._pools = Pools(self._new_client)

    def _new_client(self) -> httpx2.Client:
        if not isinstance(self._inner, httpx2.BaseTransport | None):
            raise TypeError("a sync client needs a sync inner transport, such as HTTPTransport")
        if self._inner and self._pools.is_inherited:
            self._inner.close()  # Only this process's copies of the parent's sockets.
        # A client and not a bare transport, which would ignore HTTPS_PROXY and NO_PROXY.
        return httpx2.Client(transport=self._inner, limits=_LIMITS)

    async def step(self, work: Coroutine[Any, Any, T]) -> T:
        return run_sync(work)

    async def read(self, request: httpx2.Request) -> bytes:
        return request.read()

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        if own := request.extensions.get(UPSTREAM):
            response: httpx2.Response = own.handle_request(request)
            return response
        with self._pools.sending(None) as pool:
            return pool.watched(pool.client.send(request, stream=True))

    def chunks(self, response: httpx2.Response) -> NextChunk:
        body = response.iter_bytes()

        async def next_chunk() -> bytes | None:
            return next(body, None)

        return next_chunk

    async def close(self, response: httpx2.Response) -> None:
        response.close()

    def hang_up(self) -> None:
        if client := self._pools.take_if_idle(None):
            client.close()


class AsyncLink:
    on_loop = True

    def __init__(self, inner: object) -> None:
        self._inner = inner
        self._pools = Pools(self._new_client)

    def _new_client(self) -> httpx2.AsyncClient:
        if not isinstance(self._inner, httpx2.AsyncBaseTransport | None):
            raise TypeError(
                "an async client needs an async inner transport, such as AsyncHTTPTransport"
            )
        return httpx2.AsyncClient(transport=self._inner, limits=_LIMITS)

    async def step(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def read(self, request: httpx2.Request) -> bytes:
        return await request.aread()

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        if own := request.extensions.get(UPSTREAM):
            response: httpx2.Response = await own.handle_async_request(request)
            return response
        with self._pools.sending(asyncio.get_running_loop()) as pool:
            return pool.watched(await pool.client.send(request, stream=True))

    def chunks(self, response: httpx2.Response) -> NextChunk:
        body = response.aiter_bytes()
        return lambda: anext(body, None)

    async def close(self, response: httpx2.Response) -> None:
        await response.aclose()

    async def hang_up(self) -> None:
        if client := self._pools.take_if_idle(asyncio.get_running_loop()):
            await client.aclose()
