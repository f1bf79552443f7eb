"""The hooks, in this process."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from lmcache.cache.engine.enclosing import is_handled, outcome_of
from lmcache.cache.engine.events import CallEvent, listeners_to_all
from lmcache.http.capturing.bridge import Bridge
from lmcache.http.capturing.hooks import calls, patches
from lmcache.http.capturing.hooks.calls import Call, Reply
from lmcache.http.capturing.targets import targets_in
from lmcache.http.transport import CachingTransport
from lmcache.support.text import printable

logger = logging.getLogger("lmcache")

_warned: set[str] = set()


def cannot_hook(library: str) -> str:
    return f"the calls of {library} cannot be caught, and are not cached; upgrade it, or lmcache"


def refused_connection(address: str) -> str:
    return (
        f"no connection to {address} was made (policy cache-only), and its client's library is not "
        "one whose calls are cached"
    )


class Catcher:
    """While it is entered, the model calls of every thread and task go to `transport`.

    The transport can be swapped at any time, and with None calls are left alone.
    """

    def __init__(self, transport: CachingTransport | None = None) -> None:
        self._bridge: Bridge | None = None
        self._unhooked: list[str] = []
        self.use(transport)

    def use(self, transport: CachingTransport | None) -> None:
        """A call that is under way ends with the transport that it began with."""
        self._bridge = (
            Bridge(transport, targets_in(os.environ, transport._cache_paths), self.refused)
            if transport
            else None
        )
        for library in self._unhooked:
            self._object_to(library)

    def __enter__(self) -> Self:
        patches.add(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        patches.remove(self)

    @contextmanager
    def counting_inner_caches(self) -> Iterator[None]:
        """Has the report count the calls of this process's other caches too."""

        def count(event: CallEvent) -> None:
            bridge = self._bridge
            if bridge and not bridge.has_made(event) and not is_handled():
                bridge.inner_caches.count(outcome_of(event))

        listeners_to_all.append(count)
        try:
            yield
        finally:
            listeners_to_all.remove(count)

    def wants(self, method: str, url: str) -> int:
        bridge = self._bridge
        return bridge.targets.wants(method, url) if bridge else calls.NOTHING

    async def answer(self, call: Call, send: "calls.Send") -> Reply | None:
        bridge = self._bridge
        return await bridge.answer(call, send) if bridge else None

    def cannot_hook(self, library: str) -> None:
        self._unhooked.append(library)
        self._object_to(library)

    def refuses_connection(self, address: str) -> bool:
        bridge = self._bridge
        if is_refused := bridge and bridge.is_offline and bridge.targets.is_model_address(address):
            self.refused(refused_connection(address))
        return bool(is_refused)

    def refused(self, message: str) -> None:
        """The program may swallow the error."""
        logger.warning("refused a call: %s", "\n".join(map(printable, message.split("\n"))))

    def _object_to(self, library: str) -> None:
        if self._bridge is None:
            return
        if self._bridge.is_offline:
            raise RuntimeError(f"the policy is cache-only, but {cannot_hook(library)}")
        if library not in _warned:
            _warned.add(library)
            logger.warning("%s", cannot_hook(library))
