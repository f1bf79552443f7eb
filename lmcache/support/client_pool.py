"""One HTTP client for each process and event loop.

A connection belongs to the loop that opened it, and processes that shared one would swap replies.
"""

import asyncio
import codecs
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

from lmcache.support.process import LOCK, loading, process_id
from lmcache.support.tasks import start_on
from lmcache.support.waiting import current_loop, host, is_stalled, result_of, wait
from lmcache.support.workers import in_thread

C = TypeVar("C")
Close = Callable[[C], Awaitable[None]]

_LINGER_SECONDS = 1
_CLOSING_SECONDS = 1


class SharedClient(Generic[C]):
    """The client of one loop. It is built at first use, and never closed under a call."""

    def __init__(self, build: Callable[[], C], close: Close[C]) -> None:
        self.loop = current_loop()
        self._build, self._close = build, close
        self._building: Future[C] | None = None
        self._closer: AsyncGenerator[None, None] | None = None
        self._calls = 0
        self._close_when_idle = False

    async def __aenter__(self) -> C:
        with LOCK:
            self._calls += 1
            # In a thread: importing an SDK and loading certificates take up to seconds.
            building = self._building = self._building or in_thread(_built, self._build)
        try:
            client = await result_of(building)
        except BaseException as error:
            with LOCK:
                self._calls -= 1
                if isinstance(error, Exception) and self._building is building:
                    self._building = None
            raise
        if self.loop and self._closer is None:
            self._closer = _close_with_loop(self._close, client)
            await anext(self._closer)
            weakref.finalize(self, _linger, self.loop, self._closer)
            _load_async_sockets()
        return client

    async def __aexit__(self, *exc_info: object) -> None:
        with LOCK:
            self._calls -= 1
        if self._close_when_idle:
            await self.aclose()

    async def aclose(self) -> None:
        with LOCK:
            self._close_when_idle = self._calls > 0
            if self._calls:
                return
            built, closer = self._building, self._closer
            self._building = self._closer = None
        if closer:
            await closer.aclose()
        elif built and built.done() and not built.exception():
            await self._close(built.result())


@loading()
def _built(build: Callable[[], C]) -> C:
    codecs.lookup("idna")  # Or the first connection would import it.
    return build()


@loading()
def _load_async_sockets() -> None:
    """What an async client would import in the middle of its first request."""
    import anyio

    _ = anyio.current_time(), anyio.connect_tcp


async def _close_with_loop(close: Close[C], client: C) -> AsyncGenerator[None, None]:
    """A loop has no exit hook, but it closes its unfinished generators, and forgotten ones."""
    try:
        yield
    finally:
        with suppress(Exception):  # A connection that fails to close must not cost an answer.
            await close(client)


def _linger(loop: asyncio.AbstractEventLoop, closer: object) -> None:
    """A forgotten generator is closed in a task, which a loop that is just ending would cancel."""
    with suppress(RuntimeError):  # The loop has ended, and closed it.
        loop.call_soon_threadsafe(loop.call_later, _LINGER_SECONDS, lambda: closer)


class ClientPool(Generic[C]):
    """`async with pool.current() as client` lends the client of the running process and loop."""

    def __init__(self, build: Callable[[], C], close: Close[C]) -> None:
        self._build, self._close = build, close
        self._clients: dict[tuple[str, object], SharedClient[C]] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether a process that forked this one has used it."""
        return any(process != process_id() for process, _ in self._clients.copy())

    def current(self) -> SharedClient[C]:
        owner = (process_id(), _current_host())
        with LOCK:
            if owner not in self._clients:
                self._clients = {
                    each: client
                    for each, client in self._clients.items()
                    if not (client.loop and client.loop.is_closed())
                }
                self._clients[owner] = SharedClient(self._build, self._close)
            return self._clients[owner]

    async def aclose(self) -> None:
        """Closes this process's connections, once the calls that use them have ended."""
        for (process, its_host), client in self._clients.copy().items():
            if process != process_id():
                continue
            if its_host is _current_host():
                await client.aclose()
            elif client.loop and client.loop.is_running():
                closing = start_on(client.loop, client.aclose()).done
                await wait(closing, 0 if is_stalled(client.loop) else _CLOSING_SECONDS)


def _current_host() -> object:
    return sys.modules["trio"].lowlevel.current_trio_token() if host() == "trio" else current_loop()
