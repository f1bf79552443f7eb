"""An export, opened as a store that can only be read. See specs/export.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import Retention, StoreBackend
from lmcache.stores.base import BaseStore
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.export_lines import classify
from lmcache.support.memo import cached_property


class ExportedLmCache(BaseStore):
    """The entries of an export, or with `kept` the other answers that an exported run has."""

    def __init__(self, path: Path, *, kept: bool = False) -> None:
        super().__init__(ExportedCatalog(ExportedBackend(path, kept)))


class ExportedBackend(StoreBackend):
    """Finds each entry's line once, and parses it when it is asked for."""

    def __init__(self, path: Path, kept: bool) -> None:
        super().__init__(str(path), Retention(None, None, True))
        self._path, self._kept = path, kept

    @cached_property
    def places(self) -> dict[str, tuple[int, int]]:
        """Each key's offset and length."""
        places, offset, wanted = {}, 0, "kept" if self._kept else "entry"
        with self._path.open("rb") as file:
            for line in file:
                if (found := classify(line)) and found.kind == wanted:
                    start = line.index(b":") + 1 if self._kept else line.index(b"{")
                    places[found.key] = offset + start, len(line) - start
                offset += len(line)
        return places

    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        if key not in self.places:
            return None
        offset, length = self.places[key]
        with self._path.open("rb", buffering=0) as file:
            file.seek(offset)
            line = file.read(length)
        return self._parse(key, line.rstrip().removesuffix(b"}") if self._kept else line)

    def list_keys(self, prefix: str) -> Iterator[str]:
        yield from (key for key in self.places if key.startswith(prefix))

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        self._refuse()

    def remove(self, keys: list[LmCacheKey]) -> int:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise LmCacheError(
            f"{self.location} is an export, which is only read; lmcache import adds it to a store"
        )

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return True

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        pass

    def _release(self, key: LmCacheKey, owner: str) -> None:
        pass


class ExportedCatalog(StoreCatalog):
    """Sizes entries by their lines."""

    backend: ExportedBackend

    def _size_of(self, key: LmCacheKey) -> int:
        return self.backend.places.get(key, (0, 0))[1]

    def _size_for(self, entry: LmCacheEntry) -> int:
        return len(entry.to_bytes())
