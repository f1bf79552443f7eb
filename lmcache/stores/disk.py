"""What the two stores on disk share: where they go, and reads in the caller's own thread."""

import os
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import StoreBackend
from lmcache.support.folders import root_above

PathLike = str | os.PathLike[str]

WORKSPACE_FOLDER = ".lmcache"
INLINE_BYTES = 2**20
_QUICK_SECONDS = 0.005


class WouldWaitError(Exception):
    """This read is not for the caller's thread: it needs a lock, an open or a long parse."""


class DiskBackend(StoreBackend):
    """A read from the page cache costs a tenth of a hop to a thread, so it is tried in place.

    That is only while reads are seen to be quick: the first, and any after a slow one, hop.
    """

    _reads_are_quick = False

    @abstractmethod
    def _load_at_once(self, key: LmCacheKey) -> LmCacheEntry | None:
        """`load`, or else any exception."""

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        if self._reads_are_quick:
            started = perf_counter()
            try:
                return self._load_at_once(key)
            except Exception:  # The thread waits if it must, and explains any fault.
                pass
            finally:
                if perf_counter() - started > _QUICK_SECONDS:
                    self._reads_are_quick = False
        return await self.reading(self._timed_load, key)

    def _timed_load(self, key: LmCacheKey) -> LmCacheEntry | None:
        started = perf_counter()
        entry = self.load(key, False)
        self._reads_are_quick = perf_counter() - started <= _QUICK_SECONDS
        return entry


def absolute(path: PathLike) -> Path:
    """Fixed now, so that a later change of working folder does not move the store."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"the store's path is {path!r}; give the path of a file or folder")
    return Path(os.path.realpath(os.path.expanduser(path)))


def repo_root(start: PathLike) -> Path:
    """The nearest folder upward with `.git`, else with `pyproject.toml`, else `start`."""
    return root_above(absolute(start))


def make_private_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def make_store_folder(folder: Path) -> None:
    make_private_folder(folder)
    for each in (folder, folder.parent):
        if each.name == WORKSPACE_FOLDER:
            with suppress(FileExistsError):
                create_private_file(each / ".gitignore", b"*\n")


def create_private_file(path: PathLike, content: bytes) -> None:
    """Raises FileExistsError if it is there."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
