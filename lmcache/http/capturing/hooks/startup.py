"""Hooks a process under `lmcache run`. What a call needs is imported when one comes."""

from __future__ import annotations

import os
import sys

from . import environment, patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .calls import Call, Reply, Send
    from .run import Run


class _LazyRun:
    def __init__(self, description: str) -> None:
        self._description = description

    def opened(self) -> Run:
        from .run import run_of

        return run_of(self._description)

    def wants(self, method: str, url: str) -> int:
        return self.opened().wants(method, url)

    async def answer(self, call: Call, send: Send) -> Reply | None:
        return await self.opened().answer(call, send)

    def cannot_hook(self, library: str) -> None:
        self.opened().cannot_hook(library)

    def refuses_connection(self, address: str) -> bool:
        return self.opened().refuses_connection(address)


def _import_before_a_fork() -> None:
    """Another thread may be importing these for its first call, and the child would wait for it."""
    if "threading" in sys.modules:
        from . import asking, run  # noqa: F401

        if "urllib.request" in sys.modules:
            from . import http_client  # noqa: F401


def start() -> None:
    description = os.environ[environment.RUN]
    run = _LazyRun(description)
    environment.hide()
    patches.add(run)
    if sys.platform != "win32":
        os.register_at_fork(before=_import_before_a_fork)

    def listen_to_lmcache(*_: object) -> None:
        enclosing = __import__("lmcache.cache.engine.enclosing", fromlist=["listen"])
        enclosing.listen(lambda outcome: run.opened().note({"outcome": outcome}))
        enclosing.invitation.update(__import__("json").loads(description).get("record") or {})

    # A scope needs this module, and so does any cache.
    sys.meta_path.insert(
        0, patches.ImportWatcher(["lmcache.cache.engine.context"], listen_to_lmcache)
    )
