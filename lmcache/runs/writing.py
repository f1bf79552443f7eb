"""Appending to a run's record. No failure here reaches a call."""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from lmcache.lm.value import to_data
from lmcache.runs.folder import file_name, remove_old_records
from lmcache.runs.reading import RecordError, adapter_of, read_calls
from lmcache.runs.record import (
    RECORD_VERSION,
    TOLD,
    Checkpoint,
    Header,
    Line,
    RecordedCall,
    RunTotals,
)
from lmcache.runs.totals import NO_CALLS, totals_of
from lmcache.stores.disk import make_store_folder
from lmcache.support import jsontext
from lmcache.support.text import printable

logger = logging.getLogger("lmcache")

MOST_CALLS = 500_000
_CALLS_PER_CHECKPOINT = 512
_WAITS_FOR_A_HEADER = 100


def header_line(header: Header, totals: Checkpoint | None = None) -> bytes:
    """An exported run has its `totals` here, since its last lines are entries."""
    run = {name: vars(header)[name] for name in Header.__dataclass_fields__}
    run["started"] = header.started.isoformat()
    ending = _checkpoint_data(totals) if totals else {}
    return jsontext.dump({"version": RECORD_VERSION, **ending, "run": run}) + b"\n"


def call_line(call: RecordedCall) -> Line:
    serializer = adapter_of(RecordedCall).serializer
    try:
        data = serializer.to_json(call, exclude_defaults=True)
    except PydanticSerializationError:  # It refuses lone surrogates.
        data = jsontext.dump(serializer.to_python(call, exclude_defaults=True))
    return Line(data + b"\n", call.status, call.paid, call.spared)


def _checkpoint_data(checkpoint: Checkpoint) -> dict[str, Any]:
    totals, ended = checkpoint.totals, checkpoint.ended
    costs = {"spent": to_data(totals.spent), "saved": to_data(totals.saved)}
    data: dict[str, Any] = {"totals": vars(totals) | costs}
    if checkpoint.left_out:
        data["left_out"] = checkpoint.left_out
    return data | ({"ended": ended.isoformat()} if ended else {})


def _open_new(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_EXCL, 0o600)


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)


class RecordWriter:
    """Writes each line with one append, so that other processes can add theirs between them.

    The caller keeps threads apart. Only the owner writes totals.
    """

    def __init__(self, folder: Path, header: Header, *, is_owner: bool = True) -> None:
        """Makes the record, unless another writer has."""
        self.path = folder / file_name(header)
        self.has_failed = False
        self._file: FileIO | None = None
        self._owner = os.getpid() if is_owner else None
        self._totals = NO_CALLS
        self._uncounted: list[Line] = []
        self._lines = self._left_out = self._bytes = 0
        try:
            make_store_folder(folder)
            with suppress(FileExistsError):
                self._open(_open_new)
                self._append(header_line(header))
                with suppress(OSError):
                    remove_old_records(folder)
                return
            self._open(_open_existing)
            for _ in range(_WAITS_FOR_A_HEADER):
                if self.path.stat().st_size:
                    break
                time.sleep(0.01)
        except OSError as error:
            self._give_up(error)

    def _open(self, opener: Callable[[str, int], int]) -> None:
        self._file = FileIO(self.path, "a", opener=opener)
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(self._file, fcntl.LOCK_SH)

    def add(self, calls: list[Line]) -> None:
        if self._file is None and not self.has_failed:  # A run that was closed can go on.
            try:
                self._open(_open_existing)
            except OSError as error:
                self._give_up(error)
        if written := calls[: MOST_CALLS - self._lines]:
            self._lines += len(written)
            self._append(b"".join([call.data for call in written]))
        self._uncounted += calls
        if len(self._uncounted) >= _CALLS_PER_CHECKPOINT:
            self._count()
            left_out = self._totals.calls - self._lines
            if left_out >= 2 * self._left_out and self._is_only_writer():  # Ever more rarely.
                self._left_out = left_out
                self._append_checkpoint(self._totals, None)

    def _count(self) -> None:
        self._totals, self._uncounted = totals_of(self._uncounted, self._totals), []

    def _is_only_writer(self) -> bool:
        with suppress(OSError):
            if self._file is not None and self._owner == os.getpid():
                return os.fstat(self._file.fileno()).st_size == self._bytes
        return False

    def _append_checkpoint(self, totals: RunTotals, ended: datetime | None) -> None:
        left_out = self._totals.calls - self._lines
        checkpoint = Checkpoint(totals=totals, left_out=left_out, ended=ended)
        self._append(jsontext.dump(_checkpoint_data(checkpoint)) + b"\n")

    def close(self) -> None:
        if self._file is not None and self._owner == os.getpid():
            self._count()
            totals = self._totals
            if not self._is_only_writer():
                with suppress(OSError, RecordError):
                    others = [call for call in read_calls(self.path) if call.by not in ("", TOLD)]
                    totals = totals_of(others, totals)
            self._append_checkpoint(totals, datetime.now(UTC))
        self._close_file()

    def _append(self, line: bytes) -> None:
        if self._file is None:
            return
        try:
            written = os.write(self._file.fileno(), line)
        except OSError as error:
            self._give_up(error)
            return
        self._bytes += written
        if written < len(line):  # Whatever came after a torn line could not be read.
            self._give_up(OSError("the disk is full"))

    def _give_up(self, error: OSError) -> None:
        self._close_file()
        self.has_failed = True
        logger.warning(
            "cannot write the run's record in %s (%s); the run goes on without it",
            printable(str(self.path.parent)),
            error.strerror or error,
        )

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
