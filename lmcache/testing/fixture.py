"""What the `lm_cache` fixture gives a test."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lmcache.cache.cached_lm import CachedLm
from lmcache.cache.engine.engine import Engine, Repeats
from lmcache.cache.engine.order import CallOrder
from lmcache.cache.lm_question import Accept
from lmcache.cache.policy import CACHE_ONLY, NEVER, LmCachePolicy
from lmcache.cache.store import LmCacheStore
from lmcache.lm.protocol import Lm

if TYPE_CHECKING:
    import httpx2

    from lmcache.http.transport import CachingTransport

# Tests seldom close a client, and the fixture cannot close an async one once its loop has gone.
# A socket left open would fail some later test wherever warnings are errors.
_NO_KEEP_ALIVE = {"connection": "close"}


class LmCacheFixture:
    """Records and replays. Give `store` and `policy` to whatever builds a cache of its own.

    A store fault is raised, since a test that passed with nothing recorded would fail in CI.
    """

    def __init__(self, store: LmCacheStore, policy: LmCachePolicy, order: CallOrder) -> None:
        self._store = store
        self._order = order
        self._policy = policy
        self._forced = policy if policy in (CACHE_ONLY, NEVER) else None

    @property
    def store(self) -> LmCacheStore:
        return self._store

    @property
    def policy(self) -> LmCachePolicy:
        return self._policy

    def __call__(
        self,
        lm: Lm,
        *,
        accept: Accept | None = None,
        namespace: str = "",
        repeats: Repeats = "same",
    ) -> CachedLm:
        """`lm` through the recordings. The options are those of `CachedLm`."""
        cached = CachedLm(
            lm,
            self._store,
            self._policy,
            on_error="raise",
            accept=accept,
            namespace=namespace,
            repeats=repeats,
        )
        cached._engine.forced, cached._engine.order = self._forced, self._order
        return cached

    def http_client(
        self, *, namespace: str = "", repeats: Repeats = "same", ignore_headers: Iterable[str] = ()
    ) -> "httpx2.Client":
        """For an SDK's `http_client`. The options are those of `CachingTransport`."""
        transport = self._transport(namespace, repeats, ignore_headers)
        import httpx2

        return httpx2.Client(transport=transport, headers=_NO_KEEP_ALIVE)

    def async_http_client(
        self, *, namespace: str = "", repeats: Repeats = "same", ignore_headers: Iterable[str] = ()
    ) -> "httpx2.AsyncClient":
        """`http_client` for an async SDK. The two share their recordings."""
        transport = self._transport(namespace, repeats, ignore_headers)
        import httpx2

        return httpx2.AsyncClient(transport=transport, headers=_NO_KEEP_ALIVE)

    def _transport(
        self, namespace: str = "", repeats: Repeats = "same", ignore_headers: Iterable[str] = ()
    ) -> "CachingTransport":
        """Names the extra if httpx2 is missing, so it comes before any import of that."""
        from lmcache.http import CachingTransport
        from lmcache.http.meter import HttpMeter

        # Not from the settings again: by now the test may have changed them for its own code.
        engine = Engine(
            self._store,
            self._policy,
            on_error="raise",
            namespace=namespace,
            repeats=repeats,
            forced=self._forced,
            meter=HttpMeter(None, None),
            order=self._order,
        )
        return CachingTransport._over(engine, ignore_headers)
