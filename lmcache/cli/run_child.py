"""The command that `lmcache run` starts: its signals and its exit status."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from lmcache.support.text import printable

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGBREAK", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = _PASSED_ON[:3]
# As shells have them.
_CANNOT_RUN, _NOT_FOUND, _KILLED_BY = 126, 127, 128


class CannotStart(Exception):
    def __init__(self, program: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError)
        why = "command not found" if is_missing else error.strerror
        super().__init__(f"cannot run {printable(program)}: {why}")
        self.status = _NOT_FOUND if is_missing else _CANNOT_RUN


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status. The signals stay caught, so that none cuts short the report that follows."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        # Ctrl-C has reached it already, and many programs take a second one as "stop at once".
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _has_the_keyboard()):
            child.send_signal(number)

    for name in _PASSED_ON:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, pass_on)
    program = shutil.which(command[0]) if sys.platform == "win32" else None  # For npm.cmd.
    try:
        # Descriptors that we inherited are meant for it, as in `<(...)`. Our own close on exec.
        child = subprocess.Popen(command, executable=program, env=environment, close_fds=False)
    except OSError as error:
        raise CannotStart(command[0], error) from None
    for number in early:
        child.send_signal(number)
    status = child.wait()
    return _KILLED_BY - status if status < 0 else status


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
