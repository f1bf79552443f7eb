"""Holds back a SIGTERM that was sent to the whole run, while this process has calls out.

`timeout` and batch schedulers signal every process, and the calls would die with this one. Only
the main thread can set a Python handler, and programs look whether there is one. So faulthandler
catches the signal instead: any thread can set it, and it writes to a socket that is watched.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Callable


class Termination:
    """The process is ended once `wait` has returned."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait = wait
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._is_held = self._has_come = False

    def hold(self) -> None:
        if sys.platform == "win32" or self._is_held or self._has_come or not _is_fatal():
            return
        with suppress(OSError, RuntimeError):  # No descriptor or thread can be had.
            if not self._sockets:
                sockets = socket.socketpair()
                threading.Thread(target=self._watch, args=sockets[:1], daemon=True).start()
                self._sockets = sockets
            faulthandler.register(signal.SIGTERM, self._sockets[1].fileno(), all_threads=False)
            self._is_held = True

    def release(self) -> None:
        if sys.platform != "win32" and self._is_held and _is_fatal():
            faulthandler.unregister(signal.SIGTERM)
            self._is_held = False

    def _watch(self, signals: socket.socket) -> None:
        with suppress(OSError):
            if signals.recv(1):
                self._wait()
                self._has_come = True
                self.release()
                os.kill(os.getpid(), signal.SIGTERM)


def _is_fatal() -> bool:
    """False if the program has a handler of its own."""
    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
