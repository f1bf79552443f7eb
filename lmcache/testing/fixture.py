"""What the `lm_cache` fixture gives a test."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lmcache.cache.cached_lm import CachedLm
from lmcache.cache.engine.engine import Engine, Repeats
from lmcache.cache.engine.order import CallOrder
from lmcache.cache.lm_question import Accept
from lmcache.cache.masks.choice import Masks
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

    def __init__(
        self,
        store: LmCacheStore,
        policy: LmCachePolicy,
        order: CallOrder,
        masks: Masks,
        cache_paths: Iterable[str],
    ) -> None:
        self._masks, self._cache_paths = masks, cache_paths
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
        masks: Iterable[str] = (),
    ) -> CachedLm:
        """`lm` through the recordings. The options are those of `CachedLm`.

        `masks` are added to those of the settings and of the test's marker.
        """
        cached = CachedLm(
            lm,
            self._store,
            self._policy,
            on_error="raise",
            accept=accept,
            namespace=namespace,
            repeats=repeats,
        )
        engine = cached._engine
        engine.forced, engine.order = self._forced, self._order
        engine.masks = with_more(self._masks, masks, ())
        return cached

    def http_client(
        self,
        *,
        namespace: str = "",
        repeats: Repeats = "same",
        masks: Iterable[str] = (),
        ignore_fields: Iterable[str] = (),
        ignore_headers: Iterable[str] = (),
    ) -> "httpx2.Client":
        """For an SDK's `http_client`. The options are those of `CachingTransport`."""
        transport = self._transport(namespace, repeats, masks, ignore_fields, ignore_headers)
        import httpx2

        return httpx2.Client(transport=transport, headers=_NO_KEEP_ALIVE)

    def async_http_client(
        self,
        *,
        namespace: str = "",
        repeats: Repeats = "same",
        masks: Iterable[str] = (),
        ignore_fields: Iterable[str] = (),
        ignore_headers: Iterable[str] = (),
    ) -> "httpx2.AsyncClient":
        """`http_client` for an async SDK. The two share their recordings."""
        transport = self._transport(namespace, repeats, masks, ignore_fields, ignore_headers)
        import httpx2

        return httpx2.AsyncClient(transport=transport, headers=_NO_KEEP_ALIVE)

    def _transport(
        self,
        namespace: str = "",
        repeats: Repeats = "same",
        masks: Iterable[str] = (),
        ignore_fields: Iterable[str] = (),
        ignore_headers: Iterable[str] = (),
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
            masks=with_more(self._masks, masks, ignore_fields),
        )
        return CachingTransport._over(engine, ignore_headers, cache_paths=self._cache_paths)


def with_more(masks: Masks, names: Iterable[str], fields: Iterable[str]) -> Masks:
    """Raises ValueError if they are wrong."""
    if not (names or fields):
        return masks
    more = Masks(names, fields)  # It refuses one string, which `plus` would take letter by letter.
    return masks.plus(more.names, more.field_names)
