"""The body of a streamed reply, on its way from the engine to the caller."""

from collections.abc import AsyncIterator, Iterator

import httpx2

from lmcache.cache.engine.relay import CallerTimedOut, Relay
from lmcache.http.sender import HttpSender
from lmcache.support.waiting import run_blocking


class LiveBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, relay: Relay, sender: HttpSender) -> None:
        self._relay, self._sender = relay, sender
        self._has_ended = False

    async def _next(self) -> bytes:
        try:
            chunk = await self._relay.next()
        except CallerTimedOut:
            raise httpx2.ReadTimeout("timed out") from None
        self._has_ended = not isinstance(chunk, bytes)
        return chunk if isinstance(chunk, bytes) else self._sender.unsent

    def __iter__(self) -> Iterator[bytes]:
        while not self._has_ended:
            yield run_blocking(self._next())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._has_ended:
            yield await self._next()

    def close(self) -> None:
        run_blocking(self._relay.aclose())

    async def aclose(self) -> None:
        await self._relay.aclose()

    def __del__(self) -> None:
        self._relay.leave()  # It may have been dropped and never closed.
