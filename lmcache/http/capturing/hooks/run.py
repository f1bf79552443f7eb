"""The cache of `lmcache run`, as a hooked process sees it."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from . import calls, frames, hosts, in_lmcache, workers
from .calls import Call, Reply
from .connection import RUN_HAS_ENDED, Connection
from .live import LiveCall
from .targets import Targets


class Run:
    def __init__(self, description: str) -> None:
        self._told = json.loads(description)
        self._targets = Targets(*self._told["targets"])
        self._connection: Connection | None = None
        self._connecting = threading.RLock()  # The garbage collector may end a call.
        atexit.register(self._see_through)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._forget)

    def wants(self, method: str, url: str) -> int:
        if url.startswith(self._told["proxy"]):  # The run's own proxy will see to it.
            return calls.NOTHING
        return self._targets.wants(method, url)

    async def answer(self, call: Call, send: calls.Send) -> Reply | None:
        if connection := self._connected():
            call = call._replace(worker=workers.worker_name()) if call.blocks else call
            return await _Exchange(connection, in_lmcache.with_scope(call), send).reply()
        if self._told["offline"]:
            raise calls.Broken(f"{RUN_HAS_ENDED}, and its policy is cache-only")
        return None

    def cannot_hook(self, library: str) -> None:
        self.note({"cannot_hook": library})
        if self._told["offline"]:
            raise RuntimeError(f"lmcache cannot catch the calls of {library}, so cannot be offline")

    def refuses_connection(self, address: str) -> bool:
        if is_refused := self._told["offline"] and self._targets.is_model_address(address):
            self.note({"refused_connection": address})
        return bool(is_refused)

    def note(self, data: dict[str, Any]) -> None:
        if connection := self._connected():
            connection.write(frames.NOTE, 0, data)

    def _connected(self) -> Connection | None:
        with self._connecting:
            if not (self._connection and self._connection.is_open):
                self._connection = None
                with suppress(OSError):
                    self._connection = Connection(self._told["port"], self._told["secret"])
            return self._connection

    def _forget(self) -> None:
        if self._connection:
            self._connection.disown()
        self._connecting = threading.RLock()

    def _see_through(self) -> None:
        """At exit. The run stops a call that is not worth the wait, or takes too long."""
        if connection := self._connection:
            with suppress(KeyboardInterrupt):
                # One that was awaited has had its time, before its loop ended.
                blocking = [each for each in list(connection.live.values()) if each.call.blocks]
                if blocking:
                    connection.write(frames.ENDING, 0, {"callers_have_left": True})
                for each in blocking:
                    each.needs_no_wait.wait()


@lru_cache(maxsize=None)
def run_of(description: str) -> Run:
    return Run(description)


class _Exchange:
    """One call, from asking the run to the end of its reply."""

    def __init__(self, connection: Connection, call: Call, send: calls.Send) -> None:
        self._connection = connection
        self._call = call
        self._send = send
        self._number = next(connection.numbers)
        self._host = hosts.current(call.blocks)
        self._live: list[LiveCall] = []

    async def reply(self) -> Reply | None:
        call, connection = self._call, self._connection
        connection.callers[self._number] = self._host.put
        if not connection.is_open:
            raise calls.Broken(RUN_HAS_ENDED)
        asked = {**call._asdict(), "body": call.body is not None}
        connection.write(frames.ASK, self._number, asked, call.body or b"")
        kind, head, _ = await self._next()
        if kind == frames.GO_AHEAD:
            return None
        return Reply(head["status"], list(map(tuple, head["headers"])), self._read, self._close)

    async def _read(self) -> bytes | None:
        if self._number not in self._connection.callers:
            return None
        kind, _, chunk = await self._next()
        return None if kind == frames.END else chunk

    async def _close(self) -> None:
        self._leave()

    def __del__(self) -> None:
        self._leave()

    def _leave(self) -> None:
        if self._connection.callers.pop(self._number, None):
            self._connection.write(frames.LEAVE, self._number, [each.number for each in self._live])

    async def _next(self) -> tuple[bytes, Any, bytes]:
        try:
            kind, data, body = await self._host.get()
            while kind == frames.SEND:
                self._go_live(data, body)
                kind, data, body = await self._host.get()
        except BaseException:
            self._leave()
            raise
        if kind in (frames.GO_AHEAD, frames.END, frames.FAILED):
            self._leave()
        if kind == frames.FAILED:
            if data.get("timed_out"):
                raise calls.TimedOut
            error = self._live[-1].error if self._live else None
            raise error or calls.Broken(data["why"])
        return kind, data, body

    def _go_live(self, told: dict[str, Any], body: bytes) -> None:
        connection = self._connection
        call = self._call._replace(
            headers=list(map(tuple, told["headers"])), body=body, read_timeout=told["read_timeout"]
        )
        live = LiveCall(told["number"], call, connection.write)
        self._live.append(live)
        connection.add(live)
        live.job = self._host.start(
            partial(live.relay, self._send), partial(connection.write, frames.ENDING, 0, {})
        )
        if not connection.is_open:
            connection.stop(live.number)
