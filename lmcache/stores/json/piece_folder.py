"""The folder of pieces that a JSON store's long requests share.

Nothing counts a piece's users, since git merges files and not counts. A sweep reads the entries.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from lmcache.stores.json import files
from lmcache.stores.json.scratch import Scratch
from lmcache.stores.pieces import NAME_PATTERN
from lmcache.stores.sharing import Sharing

FOLDER = "request-pieces"

_PIECE = rf"({NAME_PATTERN})\.json"
_SET_ASIDE = rf"\.({NAME_PATTERN})\.[0-9a-f]+\.unused"


class PieceFolder:
    """Keeps each piece once, in a file named for its digest."""

    def __init__(self, root: str, scratch: Scratch, sharing: Sharing) -> None:
        self._folder = os.path.join(root, FOLDER)
        self._scratch = scratch
        self._sharing = sharing

    def exists(self) -> bool:
        return os.path.isdir(self._folder)

    def read(self, names: Sequence[str]) -> Iterator[bytes | None]:
        return (files.read(self._path(name)) for name in names)

    def size_of(self, name: str) -> int:
        return files.size_of(self._path(name))

    def sizes(self) -> dict[str, int]:
        return {name: self.size_of(name) for name, _ in self._listed(_PIECE)}

    def add(self, key: str, pieces: Mapping[str, bytes]) -> int:
        """Writes those that are missing or cut short, and returns their bytes.

        The temp file of the entry that names them must be there already: see `sweep`.
        """
        new = {name: piece for name, piece in pieces.items() if self.size_of(name) != len(piece)}
        if new:
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
        for name, piece in new.items():
            with self._scratch.temp_file(key, piece) as written:
                files.replace(written, self._path(name))
        added = sum(map(len, new.values()))
        self._sharing.note(sum(map(len, pieces.values())), added)
        return added

    def sweep(self, unused_among: Callable[[set[str]], set[str]]) -> None:
        """Deletes the pieces that no entry names, whether it is written or being written.

        A writer may find a piece here just after it was judged unused. So it is first set aside,
        and judged again: a writer that found it is seen by then, and a later one writes it anew.
        """
        doubted = {name for name, _ in self._listed(_PIECE)}
        while True:
            for name in unused_among(doubted):
                aside = os.path.join(self._folder, f".{name}.{os.urandom(8).hex()}.unused")
                with suppress(FileNotFoundError):
                    files.replace(self._path(name), aside)
            set_aside = self._listed(_SET_ASIDE)  # Those of a sweep that died, too.
            names = {name for name, _ in set_aside}
            unused = unused_among(names)
            for name, path in set_aside:
                if name in unused:
                    files.remove(path)
                else:
                    with suppress(FileNotFoundError):
                        files.replace(path, self._path(name))
            doubted = names - unused  # Their entry may have been deleted while they were aside.
            if not doubted:
                return

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            os.rmdir(self._folder)

    def _listed(self, pattern: str) -> list[tuple[str, str]]:
        """The piece's name and the path of each file whose name matches."""
        if not self.exists():
            return []
        found = map(re.compile(pattern).fullmatch, files.names_in(self._folder))
        return [(each[1], os.path.join(self._folder, each[0])) for each in found if each]

    def _path(self, name: str) -> str:
        return f"{self._folder}{os.sep}{name}.json"
