"""The command that `lmcache run` starts: its signals and its exit status."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from lmcache.cli.run_servers import RunServers
from lmcache.support.text import printable

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGBREAK", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = _PASSED_ON[:3]
# As shells have them.
_CANNOT_RUN, _NOT_FOUND, _KILLED_BY = 126, 127, 128
_ECHO_SECONDS = 0.15  # `timeout` sends its signal twice: to us, and to our group.
_DYING_SECONDS = 0.3  # A call that is let go sooner would be paid for, and die with the command.
_POLL_SECONDS = 0.1
_INTERPRETERS = {".py": "python", ".js": "node", ".mjs": "node"}


class CannotStart(Exception):
    def __init__(self, program: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError)
        why = "command not found" if is_missing else error.strerror
        super().__init__(printable(f"cannot run {program}: {why}{_advice(program)}"))
        self.status = _NOT_FOUND if is_missing else _CANNOT_RUN


def _advice(program: str) -> str:
    """For a command that was written as for a shell, or a script with no interpreter."""
    interpreter = _INTERPRETERS.get(os.path.splitext(program)[1])
    if os.path.isfile(program):
        return f"; put {interpreter} before it" if interpreter else ""
    if re.match(r"\w+=", program):
        return "; set variables before lmcache run"
    return "; leave out the quotes around the command" if " " in program else ""


def run_child(command: Sequence[str], servers: RunServers) -> int:
    """The exit status. The signals stay caught, so that none cuts short the report that follows."""
    news: SimpleQueue[int | None] = SimpleQueue()  # A signal, or None when something has ended.
    for name in _PASSED_ON:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: news.put(number))
    program = shutil.which(command[0]) if sys.platform == "win32" else None  # For npm.cmd.
    try:
        # Descriptors that we inherited are meant for it, as in `<(...)`. Our own close on exec.
        child = subprocess.Popen(
            command, executable=program, env=servers.environment, close_fds=False
        )
    except OSError as error:
        raise CannotStart(command[0], error) from None
    status = _Supervisor(child, servers, news).wait()
    return _KILLED_BY - status if status < 0 else status


class _Supervisor:
    """Waits for the command and its calls.

    A hooked program sends its own calls, so a signal to stop is held back until they have ended.
    """

    def __init__(
        self, child: subprocess.Popen[bytes], servers: RunServers, news: SimpleQueue[int | None]
    ) -> None:
        self._child, self._servers, self._news = child, servers, news
        self._finishing: Future[None] | None = None
        self._held: int | None = None
        self._signalled_at = -math.inf
        self._resumes_at = math.inf
        self._has_given_up = False

    def wait(self) -> int:
        threading.Thread(target=self._watch, daemon=True).start()
        while self._child.returncode is None:
            self._take_news()
        if not self._has_given_up:
            self._finishing = self._finishing or self._finish()
        while self._finishing:
            self._take_news()
        return self._child.returncode

    def _watch(self) -> None:
        self._child.wait()
        self._news.put(None)

    def _finish(self) -> Future[None]:
        self._resumes_at = math.inf
        finishing = self._servers.finish()
        finishing.add_done_callback(lambda _: self._news.put(None))
        return finishing

    def _take_news(self) -> None:
        with suppress(Empty):
            if number := self._news.get(timeout=_POLL_SECONDS):
                self._take_signal(number)
        if self._finishing and self._finishing.done():
            if self._held:
                self._child.send_signal(self._held)
            self._finishing = self._held = None
            self._resumes_at = time.monotonic() + _DYING_SECONDS
        if time.monotonic() >= self._resumes_at:  # It lives on, and may have last words.
            self._resumes_at = math.inf
            self._servers.resume()

    def _take_signal(self, number: int) -> None:
        # Ctrl-C has reached it already, and many programs take a second one as "stop at once".
        has_it = signal.Signals(number).name in _FROM_KEYBOARD and _has_the_keyboard()
        if number not in (signal.SIGINT, signal.SIGTERM):
            if not has_it:
                self._child.send_signal(number)
        elif time.monotonic() - self._signalled_at > _ECHO_SECONDS:
            self._signalled_at = time.monotonic()
            self._held = None if has_it else number
            self._has_given_up = self._finishing is not None
            if self._finishing:
                self._finishing.cancel()
                self._servers.listener.stop_live_calls()
            else:
                self._servers.listener.tell_of_signal()
                self._finishing = self._finish()


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
