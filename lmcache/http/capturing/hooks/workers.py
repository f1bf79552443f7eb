"""Names the thread that makes a call, so that the run can tell whose repeat of a request it is."""

from __future__ import annotations

import os
import sys
import threading
import weakref

_local = threading.local()


def worker_name() -> str:
    """Each job of a thread pool has its own, since it is chance which thread gets a job."""
    pool = sys.modules.get("concurrent.futures.thread")
    frame = sys._getframe()
    owner: object = threading.current_thread()
    while pool and frame.f_back:
        frame = frame.f_back
        if frame.f_code.co_name == "run" and frame.f_code.co_filename == pool.__file__:
            owner = frame.f_locals["self"]
            break
    known = vars(_local)
    if "owner" not in known or known["owner"]() is not owner:
        known.update(owner=weakref.ref(owner), name=os.urandom(8).hex())
    return f"{os.getpid()}.{known['name']}"
