"""The progress of `lmcache run`, on a last row of the terminal that the program's output avoids."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lmcache.cache.report import Report
from lmcache.runs.wording import count_of, money
from lmcache.support import units

_SECONDS = 0.5
_SAVE_CURSOR, _RESTORE_CURSOR, _CLEAR_ROW = "\x1b7", "\x1b8", "\x1b[2K"
_MAKE_ROOM = "\x1bD\x1b[A"  # Down a row, scrolling if need be, and up again.


@contextmanager
def showing_progress(report: Callable[[], Report]) -> Iterator[None]:
    """Does nothing unless the error stream is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM", "dumb") == "dumb":
        yield
        return
    row, done, started = _LastRow(), threading.Event(), time.monotonic()

    def keep_showing() -> None:
        while not done.wait(_SECONDS):
            row.show(progress_line(report(), time.monotonic() - started))

    thread = threading.Thread(target=keep_showing, name="lmcache-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        row.give_back()


def progress_line(report: Report, seconds: float) -> str:
    total = report.total
    calls = total.hits + total.misses + total.refreshed + total.failed
    figures = [
        count_of(calls + sum(total.bypasses.values()), "call"),
        count_of(total.hits, "hit"),
        *([f"{total.failed:,} failed"] if total.failed else []),
        f"spent {money(total.spent, total.unpriced_calls)}",
        f"saved {money(total.saved, total.unpriced_hits)}",
        units.duration(seconds),
    ]
    return f" lmcache: {', '.join(figures)} "


class _LastRow:
    """A row that stays while those above it scroll. Each write puts the cursor back."""

    def __init__(self) -> None:
        self._rows = 0

    def show(self, text: str) -> None:
        with suppress(OSError):
            columns, rows = os.get_terminal_size(sys.stderr.fileno())
            if rows < 3:
                return
            opening = _SAVE_CURSOR
            if rows != self._rows:  # A terminal forgets its scrolling rows when it is resized.
                opening, self._rows = f"{_MAKE_ROOM}{_SAVE_CURSOR}\x1b[1;{rows - 1}r", rows
            shown = f"\x1b[0;7m{text[: columns - 1]}\x1b[0m"
            self._write(f"{opening}\x1b[{rows};1H{_CLEAR_ROW}{shown}{_RESTORE_CURSOR}")

    def give_back(self) -> None:
        if self._rows:
            with suppress(OSError):
                self._write(
                    f"{_SAVE_CURSOR}\x1b[r\x1b[{self._rows};1H{_CLEAR_ROW}{_RESTORE_CURSOR}"
                )

    def _write(self, text: str) -> None:
        os.write(sys.stderr.fileno(), text.encode())
