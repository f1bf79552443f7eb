"""The JSON store's backend: one file for each entry."""

import os
import re
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.stores.backend import Retention
from lmcache.stores.disk import INLINE_BYTES, DiskBackend, WouldWaitError
from lmcache.stores.json import entry_file, files
from lmcache.stores.json.entry_file import EntryFile, pieces_named_in
from lmcache.stores.json.piece_folder import PieceFolder
from lmcache.stores.json.scratch import Scratch
from lmcache.stores.pieced import PiecedBackend, Summary
from lmcache.stores.sharing import Sharing

_SHARD_NAME = "[0-9a-f]{2}"
_WRITE_ATTEMPTS = 3
_BULK_KEYS = 100
_REST_PER_SWEEP = 10  # Sweeps that writes cause take a tenth of the time at most.


class JsonBackend(PiecedBackend, DiskBackend):
    """Reads and writes the entries' files, and the pieces that long requests share."""

    def __init__(self, root: Path, retention: Retention) -> None:
        # One writer may be measuring the store. More would crowd out the caller's thread.
        super().__init__(str(root), retention, readers=4, writers=2)
        self.root = root
        self._scratch = Scratch(root)
        self._pieces = PieceFolder(self.location, self._scratch, self._sharing)
        self._owes_sweep, self._may_sweep_at = False, 0.0

    def _path(self, key: str) -> str:
        return f"{self.location}{os.sep}{key[:2]}{os.sep}{key}.json"

    def _explain(self, error: Exception) -> str:
        if os.path.isfile(self.root):
            return "this is a file, and a JSON store is a folder; give another path"
        return super()._explain(error)

    def _load_at_once(self, key: LmCacheKey) -> LmCacheEntry | None:
        return self.load(key, False, at_once=True)

    def load(self, key: LmCacheKey, full: bool, at_once: bool = False) -> LmCacheEntry | None:
        path = self._path(key)
        data = files.read_at_once(path, _check_is_short) if at_once else files.read(path)
        while data is not None:
            try:
                return self._entry_in(key, data, full)
            except DamagedEntryError:
                # It may have been deleted with its pieces, or replaced, since it was read.
                if not full or data == (data := files.read(path)):
                    raise
        return None

    def _entry_in(self, key: str, data: bytes, full: bool) -> LmCacheEntry:
        if full:
            return self._checked(key, entry_file.entry_of, data, self._pieces.read)
        return self._checked(key, entry_file.answer_of, data)

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        winner, written_bytes = self._write(key, entry, replace, self._sharing)
        self._scratch.end_claim(key)
        self._tidy_up()
        return Written(winner, 0 if winner else self._make_room(written_bytes, key))

    def restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        winners = [self._write(LmCacheKey(each.key), each, replace)[0] for each in entries]
        self._tidy_up()
        return winners.count(None)

    def _tidy_up(self) -> None:
        self._scratch.sweep_if_due()
        if self._owes_sweep and time.monotonic() >= self._may_sweep_at:
            with suppress(OSError):  # The entry is written, and the sweep is still owed.
                self.sweep()

    def _write(
        self, key: LmCacheKey, entry: LmCacheEntry, replace: bool, sharing: Sharing | None = None
    ) -> tuple[LmCacheEntry | None, int]:
        """Returns the entry that won over it, and the bytes written."""
        file = entry_file.pack(entry, sharing)
        self.retention.check_fits(file.size)
        try:
            return self._write_file(key, file, replace)
        except OSError:
            if not file.pieces:
                raise
        # The answer must not be lost for want of a piece, as in another user's folder of them.
        file = entry_file.pack_whole(entry)
        self.retention.check_fits(file.size)
        return self._write_file(key, file, replace)

    def _write_file(
        self, key: LmCacheKey, file: EntryFile, replace: bool
    ) -> tuple[LmCacheEntry | None, int]:
        for _ in range(_WRITE_ATTEMPTS - 1):
            with suppress(FileNotFoundError):  # Its folder was cleared away in mid-write.
                return self._write_once(key, file, replace)
        return self._write_once(key, file, replace)

    def _write_once(
        self, key: LmCacheKey, file: EntryFile, replace: bool
    ) -> tuple[LmCacheEntry | None, int]:
        is_written = False
        try:
            with self._scratch.temp_file(key, file.data) as temp:
                added = self._pieces.add(key, file.pieces) if file.pieces else 0
                winner = self._publish(key, temp, file, replace)
            is_written = winner is None
            return winner, len(file.data) + added
        finally:
            if file.pieces and not is_written:
                self._owes_sweep = True

    def _publish(
        self, key: LmCacheKey, temp: str, file: EntryFile, replace: bool
    ) -> LmCacheEntry | None:
        path = self._path(key)
        if files.link(temp, path):
            return None
        if winner := self._winner(lambda: self.load(key, False), replace):
            return winner
        dropped = pieces_named_in(files.read(path) or b"") - file.pieces.keys()
        if replace:
            files.replace(temp, path)
        else:
            with self._scratch.lock(key):
                if winner := self._winner(lambda: self.load(key, False), replace):
                    return winner
                files.replace(temp, path)
        self._owes_sweep |= bool(dropped)
        return None

    def remove(self, keys: list[LmCacheKey]) -> int:
        has_pieces, deleted = self._pieces.exists(), 0
        for path in map(self._path, keys):
            may_free = has_pieces and entry_file.may_have_pieces(files.read(path))
            deleted += files.remove(path)
            self._owes_sweep |= may_free
        # A sweep reads every entry, so a removal in bulk has one only, at its end.
        if self._owes_sweep and len(keys) < _BULK_KEYS:
            self.sweep()
        return deleted

    def sweep(self) -> None:
        started, self._owes_sweep = time.monotonic(), False
        try:
            self._pieces.sweep(self._unused_among)
        except BaseException:
            self._owes_sweep = True
            raise
        finally:
            self._may_sweep_at = started + (time.monotonic() - started) * _REST_PER_SWEEP

    def _unused_among(self, names: set[str]) -> set[str]:
        unused = set(names)
        # Temp files first: each is put in its place before it goes, so none is passed over.
        for path in chain(self._scratch.temp_files(), map(self._path, self.list_keys(""))):
            if not unused:
                break
            unused -= pieces_named_in(files.read(path) or b"")
        return unused

    def compact(self) -> None:
        with suppress(FileNotFoundError):
            self._scratch.sweep()
        self.sweep()
        self._pieces.remove_if_empty()
        for shard in files.names_in(self.location):
            if re.fullmatch(_SHARD_NAME, shard):
                with suppress(OSError):  # It is not empty.
                    os.rmdir(self.root / shard)

    def _close(self) -> None:
        if self._owes_sweep:
            with suppress(OSError):  # The next prune finds them.
                self.sweep()

    def list_keys(self, prefix: str) -> Iterator[str]:
        is_entry = re.compile(rf"{KEY_PATTERN}\.json").fullmatch
        for shard in files.names_in(self.location):
            if re.fullmatch(_SHARD_NAME, shard) and shard.startswith(prefix[:2]):
                with suppress(NotADirectoryError):
                    for name in files.names_in(os.path.join(self.location, shard)):
                        if is_entry(name) and name.startswith(shard) and name.startswith(prefix):
                            yield name.removesuffix(".json")

    def entry_sizes(self, keys: Iterable[str] | None = None) -> dict[str, int]:
        keys = self.list_keys("") if keys is None else keys
        return {key: files.size_of(self._path(key)) for key in keys}

    def piece_sizes(self) -> dict[str, int]:
        return self._pieces.sizes()

    def summaries(self, keys: Iterable[str]) -> Iterator[Summary]:
        for key in keys:
            if (data := files.read(self._path(key))) is not None:
                yield Summary(key, self._created_at(key, data), pieces_named_in(data))

    def _created_at(self, key: str, data: bytes) -> float | None:
        try:
            return self._entry_in(key, data, False).created_at.timestamp()
        except DamagedEntryError:
            return 0.0
        except NewerEntryError:
            return None

    def size_for(self, entry: LmCacheEntry, present: set[Hashable]) -> tuple[int, int]:
        data, pieces = entry_file.pack(entry)
        new = pieces.keys() - present
        present |= new
        return len(data), sum(len(pieces[name]) for name in new)

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return self._scratch.claim(key, owner, seconds)

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        for key in keys:
            self._scratch.extend(key)

    def _release(self, key: LmCacheKey, owner: str) -> None:
        self._scratch.release(key, owner)


def _check_is_short(size: int) -> None:
    if size > INLINE_BYTES:
        raise WouldWaitError
