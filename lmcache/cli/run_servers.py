"""What serves the command of `lmcache run`: a listener for hooked processes, a proxy for others."""

import json
import os
from collections.abc import Mapping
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
from lmcache.support.text import printable


class RunServers:
    """While it is entered, a command that is given `environment` has its calls answered."""

    def __init__(self, transport: CachingTransport, environment: Mapping[str, str]) -> None:
        self.refusals = Refusals()
        self.redirection = Redirection(environment)
        self._given = environment
        self._is_offline = transport._engine.forced is CACHE_ONLY
        self._targets = targets_in(environment)
        self._unhooked: set[str] = set()
        self._proxy = Proxy(
            transport,
            self.redirection.upstreams,
            secret=os.urandom(12).hex(),
            aliases=self.redirection.aliases,
        )
        self.listener = Listener(Bridge(transport, self._targets, self.refusals.add), self._on_note)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self._proxy_url = self._running.enter_context(ProxyServer(self._proxy)).url
        self._running.enter_context(self.listener)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._running.close()
        if self._proxy.first_refusal:
            self.refusals.add(self._proxy.first_refusal)

    @property
    def environment(self) -> dict[str, str]:
        description = {
            "port": self.listener.port,
            "secret": self.listener.secret,
            "proxy": self._proxy_url,
            "offline": self._is_offline,
            "targets": self._targets,
        }
        urls = self.redirection.variables(self._proxy_url, is_offline=self._is_offline)
        keys = self.redirection.stand_in_keys() if self._is_offline else {}
        return hooking({**self._given, **keys}, urls, json.dumps(description))

    def _on_note(self, note: dict[str, Any]) -> None:
        if address := note.get("refused_connection"):
            self.refusals.add(refused_connection(address))
        library = note.get("cannot_hook")
        if library and library not in self._unhooked:
            self._unhooked.add(library)
            if self._is_offline:
                self.refusals.add(f"the policy is cache-only, but {cannot_hook(library)}")
            else:
                say(printable(cannot_hook(library)))
