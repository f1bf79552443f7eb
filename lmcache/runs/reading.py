"""Reading a run's record, or the record in an exported run."""

import os
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import TypeAdapter, ValidationError

from lmcache.runs.record import RECORD_VERSION, Checkpoint, Header, RecordedCall, RunTotals
from lmcache.runs.totals import NO_CALLS, totals_of
from lmcache.stores.export_lines import classify, is_export
from lmcache.stores.open import url_scheme
from lmcache.support import jsontext

CHECKPOINT_OPENING = b'{"totals":'
_LONGEST_HEADER = 2**16
_FIRST_TAIL_BYTES = 2**12


class RecordError(ValueError):
    """A file is not the record of a run, or not one that this release can read."""


@dataclass(frozen=True, kw_only=True)
class RunSummary(Header):
    """A run without its calls. `left_out` of those in its totals came after the record was full.

    `path` is the record's, and for an exported run it is the store's too.
    """

    path: Path
    state: Literal["finished", "running", "unfinished"]
    ended: datetime | None
    totals: RunTotals
    left_out: int
    is_exported: bool


def read_summary(path: Path) -> RunSummary:
    """Reads only the two ends of the file."""
    with path.open("rb") as file:
        header, exported_totals = _read_header(file, path)
        is_running = _is_being_written(file)
        last, later = (exported_totals, []) if exported_totals else _read_tail(file, path)
    fields, ended = vars(header), None if later else last.ended
    if exported_totals:
        fields["store"] = str(path)
    elif header.store.startswith("."):
        fields["store"] = os.path.normpath(path.parent / header.store)
    return RunSummary(
        **fields,
        path=path,
        state="finished" if ended else "running" if is_running else "unfinished",
        ended=ended,
        totals=totals_of(later, last.totals),
        left_out=last.left_out,
        is_exported=bool(exported_totals),
    )


def read_calls(path: Path) -> list[RecordedCall]:
    """In the order in which they were asked, numbered from 1."""
    with path.open("rb") as file:
        _, exported_totals = _read_header(file, path)
        lines = _exported_calls(file, path) if exported_totals else _lines(file, path)
        calls = [line for line in lines if isinstance(line, RecordedCall)]
    calls.sort(key=attrgetter("asked"))
    for number, call in enumerate(calls, 1):
        call.number = number
    return calls


def location_to_record(store: str, folder: Path, root: Path) -> str:
    """A store under `root` is named from the record's folder, so that the two can move together."""
    if url_scheme(store) or not Path(store).is_relative_to(root):
        return store
    return f"./{Path(os.path.relpath(store, folder)).as_posix()}".replace("./../", "../", 1)


def _read_header(file: IO[bytes], path: Path) -> tuple[Header, Checkpoint | None]:
    """An exported run has its totals there too."""
    line = b"\n"
    while line and not line.strip():
        line = file.readline(_LONGEST_HEADER).removeprefix(BOM_UTF8)
    try:
        data = jsontext.load(line.decode())
    except ValueError:
        data = None
    if not isinstance(data, dict) or "run" not in data:
        data = _header_further_down(file, path)
    if data.get("version") != RECORD_VERSION:
        raise RecordError(
            f"{path} is a run of version {data.get('version')!r}, and this release reads "
            f"{RECORD_VERSION}; upgrade lmcache"
        )
    try:
        header = adapter_of(Header).validate_python(data["run"])
        return header, adapter_of(Checkpoint).validate_python(data) if "totals" in data else None
    except ValidationError as error:
        raise _damaged(path, 1, error) from None


def _header_further_down(file: IO[bytes], path: Path) -> Any:
    """Sorting an exported run's lines moves its header."""
    if not is_export(path):
        raise RecordError(f"{path} is not the record of a run, in UTF-8")
    file.seek(0)
    for line in file:
        if (found := classify(line)) and found.kind == "header":
            return jsontext.load(line.removeprefix(BOM_UTF8))
    raise RecordError(f"{path} has entries but no run: export with --run RUN")


def _exported_calls(file: IO[bytes], path: Path) -> Iterator[RecordedCall]:
    """Wherever they are in the file. Its entries are left to whoever needs them."""
    file.seek(0)
    has_header = False
    for number, line in enumerate(file, 1):
        line = line.removeprefix(BOM_UTF8)
        kind = found.kind if (found := classify(line)) else None
        if kind == "header":
            if has_header:
                raise RecordError(f"{path} has a second run at line {number}; keep one in a file")
            has_header = True
        elif kind not in ("entry", "kept") and line.strip():
            try:
                yield adapter_of(RecordedCall).validate_python(jsontext.load(line))
            except ValueError as error:
                raise _damaged(path, number, error) from None


def _read_tail(file: IO[bytes], path: Path) -> tuple[Checkpoint, list[RecordedCall]]:
    """The last checkpoint, and the calls after it."""
    start, end, length = file.tell(), file.seek(0, os.SEEK_END), _FIRST_TAIL_BYTES
    while True:
        opening = file.seek(max(start, end - length))
        # Not the last line, unless it is whole.
        tail = file.read(end - opening).rpartition(b"\n")[0]
        found = tail.rfind(b"\n" + CHECKPOINT_OPENING)
        if found >= 0 or opening == start:
            break
        length *= 8
    file.seek(opening + found + 1)
    last, later = Checkpoint(totals=NO_CALLS), list[RecordedCall]()
    for line in _lines(file, path):
        if isinstance(line, Checkpoint):
            last, later = line, []
        else:
            later.append(line)
    return last, later


def _lines(file: IO[bytes], path: Path) -> Iterator[RecordedCall | Checkpoint]:
    """A record's calls and checkpoints, up to a torn last line."""
    read_call = adapter_of(RecordedCall).validator.validate_json
    torn: RecordError | None = None
    start = file.tell()
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        if torn:
            raise torn
        try:
            yield read_call(line)
        except ValidationError:
            try:
                yield _read_other(line)
            except ValueError as error:
                with path.open("rb") as earlier:
                    torn = _damaged(path, number + earlier.read(start).count(b"\n"), error)
                if isinstance(error, ValidationError):
                    raise torn from None


def _read_other(line: bytes) -> RecordedCall | Checkpoint:
    data: Any = jsontext.load(line)  # It also reads lone surrogates.
    kind = Checkpoint if isinstance(data, dict) and "totals" in data else RecordedCall
    read: RecordedCall | Checkpoint = adapter_of(kind).validate_python(data)
    return read


def _damaged(path: Path, line: int, error: ValueError) -> RecordError:
    why = "it is not JSON"
    if isinstance(error, ValidationError):
        first = error.errors(include_input=False)[0]
        why = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
    return RecordError(f"line {line} of {path} is damaged ({why})")


@cache
def adapter_of(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _is_being_written(file: IO[bytes]) -> bool:
    """Each writer holds a lock, which the system takes back however the process ends."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
