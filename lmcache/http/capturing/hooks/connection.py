"""A process's connection to its run."""

from __future__ import annotations

import itertools
import json
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import frames
from .termination import Termination

if TYPE_CHECKING:
    from collections.abc import Callable

    from .live import LiveCall

RUN_HAS_ENDED = "lmcache run has ended"
_SIGNAL_SECONDS = 0.5  # A signal to every process reaches them all within this time.


class Connection:
    """Raises OSError if the run has ended."""

    def __init__(self, port: int, secret: str) -> None:
        self.numbers = itertools.count(1)
        self.callers: dict[int, Callable[[tuple[bytes, Any, bytes]], None]] = {}
        self.is_open = True
        self.live: dict[int, LiveCall] = {}
        self._changing_live = threading.RLock()
        self._run_is_signalled = threading.Event()
        self._termination = Termination(self._wait_if_run_is_signalled)
        self._writing = threading.RLock()  # The garbage collector may close a reply.
        self._socket = socket.socket()
        try:
            self._socket.settimeout(None)
            self._socket.connect(("127.0.0.1", port))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.write(frames.HELLO, 0, body=secret.encode())
            threading.Thread(target=self._read, name="lmcache-run", daemon=True).start()
        except (OSError, RuntimeError) as error:
            self._socket.close()
            raise OSError(str(error)) from None

    def write(self, kind: bytes, number: int, data: Any = None, body: bytes = b"") -> None:
        """It blocks, but not for long: the run always reads. If it fails, the callers are told."""
        frame = frames.packed(kind, number, data, body)
        with self._writing:
            try:
                self._socket.sendall(frame)
            except BaseException as error:  # Nothing can follow half a frame.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                if not isinstance(error, OSError):
                    raise

    def add(self, live: LiveCall) -> None:
        with self._changing_live:
            self.live[live.number] = live
            self._termination.hold()

    def stop(self, number: int) -> None:
        with self._changing_live:
            live = self.live.pop(number, None)
            if not self.live:
                self._termination.release()
        if live:
            live.stop()

    def _wait_if_run_is_signalled(self) -> None:
        if self._run_is_signalled.wait(_SIGNAL_SECONDS):
            for live in list(self.live.values()):
                live.needs_no_wait.wait()

    def disown(self) -> None:
        """In a forked child, closes its copy and leaves the parent's alone."""
        self.is_open = False
        self._writing = threading.RLock()
        self.callers, self.live = {}, {}
        self._termination.release()
        self._socket.close()

    def _read(self) -> None:
        with suppress(OSError):
            while True:
                kind, number, *sizes = frames.HEADER.unpack(self._exactly(frames.HEADER.size))
                text, body = map(self._exactly, sizes)
                if kind == frames.STOP:
                    self.stop(number)
                elif kind == frames.SPARE:
                    if live := self.live.get(number):
                        live.spare()
                elif kind == frames.SIGNALLED:
                    self._run_is_signalled.set()
                elif tell := self.callers.get(number):
                    tell((kind, json.loads(text) if text else None, body))
        self.is_open = False
        self._socket.close()
        for tell in list(self.callers.values()):
            tell((frames.FAILED, {"why": RUN_HAS_ENDED}, b""))
        for number in list(self.live):
            self.stop(number)

    def _exactly(self, size: int) -> bytes:
        pieces = []
        while size:
            pieces.append(self._socket.recv(min(size, 1 << 20)))
            if not pieces[-1]:
                raise ConnectionResetError
            size -= len(pieces[-1])
        return b"".join(pieces)
