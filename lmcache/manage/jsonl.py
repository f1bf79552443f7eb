"""The export file: one entry on each line. See specs/export.md."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from lmcache.cache.cut_entry import CutEntry, cut
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.stores.export_lines import classify, is_export

File = str | os.PathLike[str] | IO[bytes]


@contextmanager
def writing(file: File) -> Iterator[IO[bytes]]:
    """A path gets the whole export or stays as it was."""
    if not isinstance(file, str | os.PathLike):
        yield file
        file.flush()
        return
    path = Path(file).expanduser()
    if path.exists() and not path.is_file():  # Such as a pipe.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} to export to")
    has_content = path.exists() and path.stat().st_size > 0
    # A slip of the hand must not put an export in place of the store itself.
    if has_content and not is_export(path):
        raise ValueError(f"{path} is there already and is not an export; give another name")
    handle, partial = tempfile.mkstemp(".tmp", f".{path.name}.", path.parent)
    try:
        with open(handle, "wb") as stream:
            yield stream
            if has_content and not stream.tell():
                raise ValueError(f"the store is empty and {path} is not; give another name")
            stream.flush()
            os.fsync(handle)  # People delete the store next.
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise


class Reader:
    """Reads a file's entries, as often as it is asked. A pipe is first copied to a temp file."""

    def __init__(self, file: File, closing: ExitStack) -> None:
        if isinstance(file, str | os.PathLike):
            self._name = os.fspath(file)
            file = closing.enter_context(Path(file).expanduser().open("rb"))
        else:
            self._name = "the input"
        if not file.seekable():
            spool = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, spool)
            spool.seek(0)
            file = spool
        self._text = io.TextIOWrapper(file, encoding="utf-8-sig")
        closing.callback(self._text.detach)  # Or it would close the caller's file.
        self._start = self._text.tell()

    def entries(self) -> Iterator[CutEntry]:
        """Raises ValueError at the first line that is no entry, and no part of an exported run."""
        self._text.seek(self._start)
        try:
            for number, line in enumerate(iter(self._text.readline, ""), 1):
                # Joining two files leaves the second's byte-order mark at the start of a line.
                if (line := line.removeprefix("\ufeff").strip()) and (
                    entry := self._parse(number, line)
                ):
                    yield entry
        except UnicodeDecodeError:
            raise ValueError(
                f"{self._name} is not UTF-8 text; give a file that lmcache export wrote"
            ) from None

    def _parse(self, number: int, line: str) -> CutEntry | None:
        try:
            return cut(line)
        except DamagedEntryError as error:
            if (found := classify(line.encode())) and found.kind != "entry":
                return None
            why = str(error).replace("line 1 column", "column")
            raise ValueError(f"line {number} of {self._name} is not an entry: {why}") from None
        except NewerEntryError as error:
            raise ValueError(f"line {number} of {self._name}: {error}") from None
