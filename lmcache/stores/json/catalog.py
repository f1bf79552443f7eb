"""The JSON store's catalog."""

import os

from lmcache.stores.json.backend import JsonBackend
from lmcache.stores.pieced import PiecedCatalog


class JsonCatalog(PiecedCatalog):
    """The entries of a folder, which is made by the first write."""

    backend: JsonBackend

    def exists(self) -> bool:
        return os.path.isdir(self.backend.root)

    def _compact(self) -> None:
        self.backend.compact()
