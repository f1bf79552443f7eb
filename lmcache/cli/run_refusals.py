"""What `lmcache run` says of the calls that it refuses, since the program may swallow the error."""

import sys
import threading
from contextlib import suppress

from lmcache.support.text import printable

_SHOWN = 10


class Refusals:
    """Prints them as they happen, from any thread."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()

    def add(self, message: str) -> None:
        with self._lock:
            self.count += 1
            if self.count <= _SHOWN:
                say("refused a call: " + "\n  ".join(map(printable, message.split("\n"))))
            elif self.count == _SHOWN + 1:
                say("more calls are refused, and are counted at the end")

    def __str__(self) -> str:
        calls = "1 call was" if self.count == 1 else f"{self.count:,} calls were"
        return f"{calls} refused, so the run has failed"


def say(text: str, opening: str = "lmcache: ") -> None:
    with suppress(OSError):  # With the terminal or the pipe gone, the exit status still counts.
        sys.stderr.write(f"{opening}{text}\n")
        sys.stderr.flush()
