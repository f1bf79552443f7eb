"""What serves the command of `lmcache run`: a listener for hooked processes, a proxy for others."""

import json
import os
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Self

from lmcache.http.proxy.server import ProxyServer  # First: it names the extra if that is missing.

# isort: split
from lmcache.cache.policy import CACHE_ONLY
from lmcache.cli.run_environment import Redirection, hooking
from lmcache.cli.run_refusals import Refusals, say
from lmcache.http.capturing.bridge import Bridge
from lmcache.http.capturing.catcher import cannot_hook, refused_connection
from lmcache.http.capturing.listener import Listener
from lmcache.http.capturing.targets import targets_in
from lmcache.http.proxy.app import Proxy
from lmcache.http.transport import CachingTransport
from lmcache.runtime.ending import finish
from lmcache.runtime.runs import invitation_of
from lmcache.support.text import printable


class RunServers:
    """While it is entered, a command that is given `environment` has its calls answered."""

    def __init__(self, transport: CachingTransport, environment: Mapping[str, str]) -> None:
        self.refusals = Refusals()
        self.redirection = Redirection(environment)
        self._given = environment
        self._engine = transport._engine
        self._is_offline = self._engine.forced is CACHE_ONLY
        self._targets = targets_in(environment, transport._cache_paths)
        self._unhooked: set[str] = set()
        self._proxy = Proxy(
            transport,
            self.redirection.upstreams,
            secret=os.urandom(12).hex(),
            aliases=self.redirection.aliases,
            on_refusal=self.refusals.add,
        )
        self._bridge = Bridge(transport, self._targets, self.refusals.add)
        self.listener = Listener(self._bridge, self._on_note)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self._proxy_url = self._running.enter_context(ProxyServer(self._proxy)).url
        self._running.enter_context(self.listener)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._running.close()

    def finish(self) -> Future[None]:
        """Holds back new calls until `resume`, and is done when those that were sent are stored."""
        self._engine.in_flight.hold_back()
        return self.listener.start(finish(self._engine))

    def resume(self) -> None:
        self._engine.in_flight.resume()

    @property
    def environment(self) -> dict[str, str]:
        description = {
            "port": self.listener.port,
            "secret": self.listener.secret,
            "proxy": self._proxy_url,
            "offline": self._is_offline,
            "targets": self._targets,
            "record": invitation_of(self._engine),
        }
        urls = self.redirection.variables(self._proxy_url, is_offline=self._is_offline)
        keys = self.redirection.stand_in_keys() if self._is_offline else {}
        return hooking({**self._given, **keys}, urls, json.dumps(description))

    def _on_note(self, note: dict[str, Any]) -> None:
        if outcome := note.get("outcome"):
            self._bridge.inner_caches.count(outcome)
            if outcome["refusal"] and self._is_offline:
                self.refusals.add(outcome["refusal"])
        if address := note.get("refused_connection"):
            self.refusals.add(refused_connection(address))
        library = note.get("cannot_hook")
        if library and library not in self._unhooked:
            self._unhooked.add(library)
            if self._is_offline:
                self.refusals.add(f"the policy is cache-only, but {cannot_hook(library)}")
            else:
                say(printable(cannot_hook(library)))
