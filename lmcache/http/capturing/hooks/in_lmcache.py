"""The program's own lmcache, if it uses one. Only `cache/engine/enclosing.py` is asked."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .calls import Call

ENCLOSING = "lmcache.cache.engine.enclosing"


def is_handled() -> bool:
    enclosing = sys.modules.get(ENCLOSING)
    return bool(enclosing and enclosing.is_handled())


def with_scope(call: Call) -> Call:
    """With the program's `scope` in headers, for a run in another process. Its own headers win."""
    enclosing = sys.modules.get(ENCLOSING)
    given = {name.lower() for name, _ in call.headers}
    added = [
        (f"x-lmcache-{name}", value.encode(errors="replace").decode("latin-1"))
        for name, value in (enclosing.controls().items() if enclosing else ())
        if f"x-lmcache-{name}" not in given
    ]
    return call._replace(headers=call.headers + added)
