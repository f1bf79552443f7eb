"""The run's end of the connections from hooked processes. `hooks/frames.py` has the messages."""

import asyncio
import hmac
import json
import os
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

from lmcache.http.capturing.bridge import Bridge
from lmcache.http.capturing.hooks import frames
from lmcache.http.capturing.process import HookedProcess

_LAST_WORDS_SECONDS = 0.2


class Listener:
    """Serves those who know `secret`, on loopback and in a thread of its own."""

    def __init__(self, bridge: Bridge, on_note: Callable[[dict[str, Any]], None]) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.port: int = self._socket.getsockname()[1]
        self.secret = os.urandom(12).hex()
        self.was_used = False
        self._bridge = bridge
        self._on_note = on_note
        self._processes: dict[asyncio.Task[Any], HookedProcess] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="lmcache-hooks", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def tell_of_signal(self) -> None:
        """A process that got it too then lives until its calls have ended."""
        self._for_each(HookedProcess.tell_of_signal)

    def stop_live_calls(self) -> None:
        self._for_each(HookedProcess.stop_live_calls)

    def _for_each(self, act: Callable[[HookedProcess], None]) -> None:
        def act_on_all() -> None:
            for process in self._processes.values():
                act(process)

        self._loop.call_soon_threadsafe(act_on_all)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        server = await asyncio.start_server(self._serve, sock=self._socket, backlog=2048)
        await self._closing.wait()
        server.close()
        if self._processes:  # One that has ended may have left words unread.
            await asyncio.wait(self._processes, timeout=_LAST_WORDS_SECONDS)
        for process in self._processes.values():
            process.hang_up()
        if self._processes:
            await asyncio.wait(self._processes)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        process = self._processes[task] = HookedProcess(self._bridge, writer)
        hello = frames.packed(frames.HELLO, 0, body=self.secret.encode())
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                connection = writer.get_extra_info("socket")
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                is_known = hmac.compare_digest(await reader.readexactly(len(hello)), hello)
                self.was_used |= is_known
                while is_known:
                    header = await reader.readexactly(frames.HEADER.size)
                    kind, number, text_size, body_size = frames.HEADER.unpack(header)
                    data = json.loads(await reader.readexactly(text_size)) if text_size else None
                    body = await reader.readexactly(body_size)
                    if kind == frames.NOTE:
                        self._on_note(data or {})
                    else:
                        process.take(number, (kind, data, body))
        finally:
            await process.end()
            del self._processes[task]
