"""What one process shares among its threads, kept safe across a fork."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOCK = threading.RLock()
"""Guards counters and tables, for microseconds at a time. One lock is easy to carry over a fork.

It is re-entrant because the garbage collector may close an abandoned call at any point.
"""

_LONGEST_LOADING_SECONDS = 30
_loading_threads: set[int] = set()


def on_fork(
    *,
    before: Callable[[], object] = lambda: None,
    in_parent: Callable[[], object] = lambda: None,
    in_child: Callable[[], object],
) -> None:
    def prepare() -> None:
        try:
            _wait_for_loading()  # First, since it may need a lock that `before` takes.
        finally:  # Not even Ctrl-C stops the fork.
            before()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=prepare, after_in_parent=in_parent, after_in_child=in_child)


@contextmanager
def loading() -> Iterator[None]:
    """For what is imported or built at first use. A fork in another thread waits for it.

    The child would get it half done, under a lock that none of its threads will release.
    """
    thread = threading.get_ident()
    if thread in _loading_threads:
        yield
        return
    with LOCK:
        _loading_threads.add(thread)
    try:
        yield
    finally:
        _loading_threads.discard(thread)


def _wait_for_loading() -> None:
    deadline = time.monotonic() + _LONGEST_LOADING_SECONDS
    while others := _loading_threads - {threading.get_ident()}:
        if time.monotonic() > deadline:
            _loading_threads.difference_update(others)
        time.sleep(0.001)


def _hold_still() -> None:
    LOCK.acquire()
    _wait_for_loading()  # For any that began since the last wait. No more can.


def process_id() -> str:
    """This process's name on the claims that it holds. A forked child has its own."""
    return _owner


def _rename() -> None:
    global _owner
    _owner = os.urandom(12).hex()


_owner = ""
_rename()
on_fork(before=_hold_still, in_parent=LOCK.release, in_child=LOCK.release)
on_fork(in_child=_rename)
