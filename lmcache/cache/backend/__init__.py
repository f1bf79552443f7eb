"""The one typed view of any store: a `Backend` for calls, and a `Catalog` for looking inside."""

from lmcache.cache.backend.base import Backend, Written
from lmcache.cache.backend.catalog import Catalog
from lmcache.cache.backend.front import backend_of, catalog_of

__all__ = ["Backend", "Catalog", "Written", "backend_of", "catalog_of"]
