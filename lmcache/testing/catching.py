"""Sends the model calls of any HTTP client to the recordings of the stretch that is running."""

import lmcache.http.transport  # noqa: F401  # First: it names a missing extra.

# isort: split
from lmcache.cache.engine.context import call_context
from lmcache.cache.errors import CacheMissError
from lmcache.cache.policy import CACHE_ONLY
from lmcache.http.capturing.catcher import Catcher, refused_connection
from lmcache.http.capturing.hooks import calls
from lmcache.testing.recordings import RecordingsBackend
from lmcache.testing.stretch import Stretch


class StretchCatcher(Catcher):
    """A catcher that records what no cache over the recordings has already seen."""

    _stretch: Stretch | None = None

    def follow(self, stretch: Stretch | None) -> None:
        self._stretch = stretch
        self.use(stretch.transport if stretch else None)

    async def answer(self, call: calls.Call, send: "calls.Send") -> calls.Reply | None:
        outer = call_context.get().outer
        is_seen = any(isinstance(each.lease.backend, RecordingsBackend) for each in outer)
        if is_seen and not (self._stretch and self._stretch.policy is CACHE_ONLY):
            return None
        # The code's own cache has a store that is not committed, so its live calls are recorded.
        own = [h for h in call.headers if h[0].lower() == "via" and "lmcache" in h[1]]

        async def send_as_it_was(live: calls.Call) -> calls.Reply:
            return await send(live._replace(headers=live.headers + own))

        headers = [each for each in call.headers if each not in own]
        return await super().answer(
            call._replace(headers=headers, is_handled=False), send_as_it_was
        )

    def refused(self, message: str) -> None:
        if not (self._stretch and self._stretch.policy is CACHE_ONLY):  # Else its test fails.
            super().refused(message)

    def refuses_connection(self, address: str) -> bool:
        is_refused, stretch = super().refuses_connection(address), self._stretch
        if is_refused and stretch:
            stretch.misses.append(CacheMissError(refused_connection(address)))
        return is_refused
