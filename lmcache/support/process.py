"""What one process shares among its threads, kept safe across a fork."""

import os
import threading
from collections.abc import Callable

LOCK = threading.RLock()
"""Guards counters and tables, for microseconds at a time. One lock is easy to carry over a fork.

It is re-entrant because the garbage collector may close an abandoned call at any point.
"""


def on_fork(
    *,
    before: Callable[[], object] = lambda: None,
    in_parent: Callable[[], object] = lambda: None,
    in_child: Callable[[], object],
) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def process_id() -> str:
    """This process's name on the claims that it holds. A forked child has its own."""
    return _owner


def _rename() -> None:
    global _owner
    _owner = os.urandom(12).hex()


_owner = ""
_rename()
on_fork(before=LOCK.acquire, in_parent=LOCK.release, in_child=LOCK.release)
on_fork(in_child=_rename)
