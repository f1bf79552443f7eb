"""A call that a hooked process sends for its run, and whose reply it streams back."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from . import frames
from .hosts import Job

if TYPE_CHECKING:
    from collections.abc import Callable

    from .calls import Call, Send


class LiveCall:
    """It goes on when its caller has left, until the run stops it."""

    def __init__(self, number: int, call: Call, write: Callable[..., None]) -> None:
        self.number = number
        self.call = call
        self.job = Job()
        self.error: Exception | None = None  # The client's own.
        self.needs_no_wait = threading.Event()
        self._write = write
        self._is_stopped = False

    async def relay(self, send: Send) -> None:
        try:
            reply = await send(self.call)
            try:
                head = {"status": reply.status, "headers": reply.headers}
                self._write(frames.HEAD, self.number, head)
                while not self._is_stopped and (chunk := await reply.read()) is not None:
                    self._write(frames.CHUNK, self.number, body=chunk)
            finally:
                await reply.close()
            self._write(frames.END, self.number)
        except BaseException as error:
            self.error = error if isinstance(error, Exception) else None
            self._write(frames.FAILED, self.number, {"why": type(error).__name__})
            if not self.error:
                raise

    def stop(self) -> None:
        self._is_stopped = True
        self.needs_no_wait.set()
        self.job.stop()

    def spare(self) -> None:
        self.needs_no_wait.set()
        self.job.spare()
