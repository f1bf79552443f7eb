"""The calls of one hooked process, as its run sees them."""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from typing import Any

from lmcache.http.capturing.bridge import Bridge
from lmcache.http.capturing.hooks import calls, frames
from lmcache.http.capturing.hooks.calls import Call, Reply
from lmcache.runs.arrival import remote_worker

logger = logging.getLogger("lmcache")

_Frame = tuple[bytes, Any, bytes]
_GONE: _Frame = (frames.FAILED, {"why": "the program did not see its call through"}, b"")
_SILENT_SECONDS = 0.1


@dataclass
class _Live:
    """A call that the process was told to send, for the one that it asked as `of_call`."""

    of_call: int
    call: Call
    reply: asyncio.Queue[_Frame] = field(default_factory=asyncio.Queue)
    is_spare: bool = False


class HookedProcess:
    def __init__(self, bridge: Bridge, writer: asyncio.StreamWriter) -> None:
        self._bridge = bridge
        self._writer = writer
        self._numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._waited_for: dict[int, asyncio.Task[None]] = {}  # By call, until its caller leaves.
        self._were_sent: set[int] = set()  # Of those.
        self._live: dict[int, _Live] = {}  # Until the last frame of its reply has come.
        self._is_run_waiting = False  # It then says so itself.
        self._announcement: asyncio.TimerHandle | None = None

    def take(self, number: int, frame: _Frame) -> None:
        kind, data, body = frame
        if kind == frames.ASK:
            fields = data | {"body": body if data["body"] else None, "blocks": False}
            call = Call(**fields | {"headers": list(map(tuple, data["headers"]))})
            task = self._waited_for[number] = asyncio.create_task(self._answer(number, call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif kind == frames.LEAVE:
            self._leave(number)
            # It lists the live calls that it has started, and will start no other.
            for each in [n for n, live in self._live.items() if live.of_call == number]:
                if each not in data:
                    self._stop(each)
        elif kind == frames.ENDING:
            for each in list(self._waited_for) if data.get("callers_have_left") else ():
                self._leave(each)
            loop = asyncio.get_running_loop()
            self._announcement = self._announcement or loop.call_later(_SILENT_SECONDS, self._say)
        elif live := self._live.get(number):
            live.reply.put_nowait(frame)
            if kind in (frames.END, frames.FAILED):
                self._stop(number)

    def write(self, kind: bytes, number: int, data: object = None, body: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(frames.packed(kind, number, data, body))

    def tell_of_signal(self) -> None:
        self._is_run_waiting = True
        self.write(frames.SIGNALLED, 0)

    def stop_live_calls(self) -> None:
        for number in list(self._live):
            self._stop(number)

    def hang_up(self) -> None:
        self._writer.transport.abort()

    async def end(self) -> None:
        """What has come of a reply is still read, since it may be the whole."""
        self._writer.close()
        for number in self._waited_for.keys() - self._were_sent:
            self._leave(number)
        self.stop_live_calls()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _leave(self, number: int) -> None:
        if answering := self._waited_for.pop(number, None):
            answering.cancel()

    def _stop(self, number: int) -> None:
        if live := self._live.pop(number, None):
            live.reply.put_nowait(_GONE)
            self.write(frames.STOP, number)

    def _say(self) -> None:
        self._announcement = None
        count = sum(not live.is_spare for live in self._live.values())
        if count and not self._is_run_waiting:
            logger.warning(
                "waiting for %s already sent, so that nothing paid for is lost; "
                "Ctrl-C stops at once",
                "1 call" if count == 1 else f"{count:,} calls",
            )

    async def _answer(self, number: int, call: Call) -> None:
        remote_worker.set(call.worker)  # This task's alone.
        retried = {
            each: live
            for each, live in self._live.items()
            if live.of_call not in self._waited_for
            and (live.call.url, live.call.body) == (call.url, call.body)
        }
        try:
            reply = await self._bridge.answer(call, lambda live: self._send(number, live))
            if reply is None:
                self.write(frames.GO_AHEAD, number)
                return
            for each, live in retried.items() if reply.status == 200 else ():
                live.is_spare = True
                self.write(frames.SPARE, each)
            await self._hand_over(number, reply)
        except calls.TimedOut:
            self.write(frames.FAILED, number, {"timed_out": True})
        except Exception as error:
            # Other errors' own words may quote a header or a URL, and so a credential.
            why = str(error) if isinstance(error, calls.Broken) else type(error).__name__
            self.write(frames.FAILED, number, {"why": f"lmcache: {why}"})
        finally:
            self._waited_for.pop(number, None)
            self._were_sent.discard(number)

    async def _hand_over(self, number: int, reply: Reply) -> None:
        try:
            self.write(frames.HEAD, number, {"status": reply.status, "headers": reply.headers})
            while (chunk := await reply.read()) is not None:
                if chunk:
                    self.write(frames.CHUNK, number, body=chunk)
        finally:
            await reply.close()
        self.write(frames.END, number)

    async def _send(self, of_call: int, call: Call) -> Reply:
        if of_call not in self._waited_for or self._writer.is_closing():
            raise calls.Broken("the caller has left")
        number = next(self._numbers)
        live = self._live[number] = _Live(of_call, call)
        self._were_sent.add(of_call)
        told = {"number": number, "headers": call.headers, "read_timeout": call.read_timeout}
        self.write(frames.SEND, of_call, told, call.body or b"")

        async def close() -> None:
            self._stop(number)

        async def next_frame() -> _Frame:
            try:
                kind, data, _ = frame = await live.reply.get()
            except BaseException:
                self._stop(number)
                raise
            if kind == frames.FAILED:
                raise calls.Broken(data["why"])
            return frame

        async def read() -> bytes | None:
            kind, _, chunk = await next_frame()
            return None if kind == frames.END else chunk

        _, head, _ = await next_frame()
        return Reply(head["status"], list(map(tuple, head["headers"])), read, close)
