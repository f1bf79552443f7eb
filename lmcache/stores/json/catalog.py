"""The JSON store's catalog."""

import os

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.json.backend import JsonBackend, file_of


class JsonCatalog(StoreCatalog):
    """Sizes entries by their files."""

    backend: JsonBackend

    def exists(self) -> bool:
        return os.path.isdir(self.backend.root)

    def _size_of(self, key: LmCacheKey) -> int:
        return self.backend.size_of(key)

    def _size_for(self, entry: LmCacheEntry) -> int:
        return len(file_of(entry))

    def _compact(self) -> None:
        self.backend.compact()
