"""One SDK client for each event loop, since a connection belongs to the loop that opened it."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_LINGER_SECONDS = 1


@dataclass(frozen=True)
class Client:
    """An SDK client, the options of each call through it, and how to close what we opened."""

    sdk: Any
    options: dict[str, Any]
    close: Callable[[], Awaitable[None]] | None


class LoopClient:
    """`async with` lends the client, which is built at first use and never closed under a call."""

    def __init__(self, build: Callable[[], Client]) -> None:
        self._build = build
        self._building = asyncio.Lock()
        self._client: Client | None = None
        self._closer: AsyncGenerator[None, None] | None = None
        self._calls = 0
        self._close_when_idle = False

    async def __aenter__(self) -> Client:
        async with self._building:
            if self._client is None:
                # Importing an SDK and loading certificates take up to seconds.
                self._client = await asyncio.to_thread(self._build)
                self._closer = _close_with_loop(self._client)
                await anext(self._closer)
                weakref.finalize(self, _linger, asyncio.get_running_loop(), self._closer)
            self._calls += 1
            return self._client

    async def __aexit__(self, *exc_info: object) -> None:
        self._calls -= 1
        if self._close_when_idle:
            await self.aclose()

    async def aclose(self) -> None:
        self._close_when_idle = self._calls > 0
        if self._closer and not self._calls:
            closer, self._closer, self._client = self._closer, None, None
            await closer.aclose()


async def _close_with_loop(client: Client) -> AsyncGenerator[None, None]:
    """A loop has no exit hook, but it closes its unfinished generators, and forgotten ones."""
    try:
        yield
    finally:
        if client.close:
            with suppress(Exception):  # A connection that fails to close must not cost an answer.
                await client.close()


def _linger(loop: asyncio.AbstractEventLoop, closer: object) -> None:
    """A forgotten generator is closed in a task, which a loop that is just ending would cancel."""
    with suppress(RuntimeError):  # The loop has ended, and closed it.
        loop.call_soon_threadsafe(loop.call_later, _LINGER_SECONDS, lambda: closer)


class LoopClients:
    """Takes no thread lock, which a fork could copy while held: a loop adds only its own entry."""

    def __init__(self, build: Callable[[], Client]) -> None:
        self._build = build
        self._clients: dict[tuple[int, asyncio.AbstractEventLoop], LoopClient] = {}

    def current(self) -> LoopClient:
        owner = (os.getpid(), asyncio.get_running_loop())
        if owner not in self._clients:
            for pid, loop in self._clients.copy():
                if loop.is_closed():
                    self._clients.pop((pid, loop), None)
            self._clients[owner] = LoopClient(self._build)
        return self._clients[owner]

    async def aclose(self) -> None:
        for (pid, loop), client in self._clients.copy().items():
            if pid != os.getpid():
                continue  # The parent process still uses these connections.
            if loop is asyncio.get_running_loop():
                await client.aclose()
            elif loop.is_running():
                closing = client.aclose()
                try:  # Not awaited: that loop may be blocked, waiting for this one.
                    asyncio.run_coroutine_threadsafe(closing, loop)
                except RuntimeError:  # It has just ended, which closed its client.
                    closing.close()
