"""What every built-in store shows its user."""

from datetime import timedelta

from lmcache.cache.backend.front import StoreFront
from lmcache.stores.catalog import StoreCatalog


class BaseStore(StoreFront):
    """A built-in store."""

    def __init__(self, catalog: StoreCatalog) -> None:
        super().__init__(catalog.backend, catalog)
        self._retention = catalog.backend.retention

    @property
    def ttl(self) -> timedelta | None:
        """The life given to each new entry that has none of its own."""
        return self._retention.ttl

    @property
    def max_bytes(self) -> int | None:
        return self._retention.max_bytes
