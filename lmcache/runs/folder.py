"""The folder of records: their file names, finding a RUN, and which of them stay."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from lmcache.runs.reading import RecordError, RunSummary, read_calls, read_summary
from lmcache.runs.record import Header
from lmcache.stores.disk import WORKSPACE_FOLDER, PathLike, absolute, repo_root

RUNS_FOLDER = "runs"
RUNS_KEPT = 200
_RUNS_NAMED_IN_AN_ERROR = 6
_FILE_NAME = re.compile(r"[0-9T]{21}-([0-9a-f]{12})-([0-9a-f]{16})-(named|run|replay)\.jsonl")
_LAST = re.compile("last(?:~([0-9]{1,9}))?")


class RecordFile(NamedTuple):
    """What a record's file name says, so that a run can start without opening the others."""

    path: Path
    id: str
    name_digest: str
    kind: str


def workspace_folder() -> Path:
    return repo_root(".") / WORKSPACE_FOLDER / RUNS_FOLDER


def file_name(header: Header) -> str:
    kind = "replay" if header.replay_of else "named" if header.is_named else "run"
    started = header.started.astimezone(UTC)
    return f"{started:%Y%m%dT%H%M%S%f}-{header.id}-{_digest(header.name)}-{kind}.jsonl"


def _digest(name: str) -> str:
    return blake3(name.encode("utf-8", "surrogatepass")).hexdigest(8)


def records_in(folder: Path) -> list[RecordFile]:
    """From the newest down."""
    try:
        names = sorted(os.listdir(folder), reverse=True)
    except (OSError, ValueError):
        return []
    matches = filter(None, map(_FILE_NAME.fullmatch, names))
    return [RecordFile(folder / each[0], *each.groups()) for each in matches]


def runs_of_name(folder: Path, name: str) -> list[RecordFile]:
    """From the newest down. A replay does not take over the name of a run."""
    digest = _digest(name)
    return [r for r in records_in(folder) if r.name_digest == digest and r.kind != "replay"]


def find_run(run: PathLike | RunSummary) -> RunSummary:
    """The run that an id or its prefix, a name, `last`, `last~N`, a run_dir or a file stands for.

    Raises ValueError, with the runs that there are.
    """
    if isinstance(run, RunSummary):
        return read_summary(run.path)
    if not isinstance(run, str | os.PathLike) or not os.fspath(run):
        raise ValueError(f"the run is {run!r}; give a name, an id, last, a run_dir or a file")
    folder = workspace_folder()
    records = records_in(folder)
    try:
        path = _named(run, records) if isinstance(run, str) else None
        return read_summary(path or _at(run, folder))
    except ValueError as error:
        raise type(error)(f"{error}; {_what_there_is(folder, records)}") from None


def _named(run: str, records: list[RecordFile]) -> Path | None:
    if last := _LAST.fullmatch(run):
        if (back := int(last[1] or 0)) >= len(records):
            raise ValueError(f"there is no run {run}")
        return records[back].path
    digest = _digest(run)
    if named := [each for each in records if each.name_digest == digest]:
        return min(named, key=lambda each: each.kind == "replay").path
    if os.path.isfile(run) or records_in(Path(run, RUNS_FOLDER)):  # Such as a run_dir named 1.
        return None
    matches = [each for each in records if each.id.startswith(run.lower())]
    if len(matches) > 1:
        ids = ", ".join(each.id for each in matches[:_RUNS_NAMED_IN_AN_ERROR])
        raise ValueError(f"{run} is ambiguous: it starts the ids {ids}")
    return matches[0].path if matches else None


def _at(run: PathLike, folder: Path) -> Path:
    path = absolute(run) if "\0" not in os.fspath(run) else folder / "none"
    if os.path.isfile(path):
        return path
    if not os.path.isdir(path):
        raise ValueError(f"no run has the name, id or path {os.fspath(run)!r}")
    if records := records_in(path / RUNS_FOLDER):
        return min(records, key=lambda each: each.kind == "replay").path
    raise ValueError(f"the folder {path} has no record of a run")


def _what_there_is(folder: Path, records: list[RecordFile]) -> str:
    newest_of_each_name = {each.name_digest: each for each in reversed(records)}
    shown = sorted(newest_of_each_name.values(), reverse=True)
    shown.sort(key=lambda each: each.kind != "named")
    named = [f"{run.name!r} ({run.id[:8]})" for run in _readable(shown[:_RUNS_NAMED_IN_AN_ERROR])]
    if not named:
        return f"there are no {'other ' if records else ''}runs in {folder}"
    count = "is 1 run" if len(records) == 1 else f"are {len(records):,} runs"
    more = ", and more that lmcache runs lists" if len(shown) > len(named) else ""
    which = ", and the newest of each name is" if len(shown) < len(records) else ""
    return f"there {count}{which}: {', '.join(named)}{more}"


def _readable(records: list[RecordFile]) -> Iterator[RunSummary]:
    for each in records:
        with suppress(OSError, RecordError):
            yield read_summary(each.path)


def _newest_of_each_given_name(records: list[RecordFile]) -> list[RecordFile]:
    return list({r.name_digest: r for r in reversed(records) if r.kind == "named"}.values())


def remove_old_records(folder: Path) -> None:
    """The newest few stay, and the newest of each name that the user gave, and any in progress."""
    records = records_in(folder)
    staying = set(_newest_of_each_given_name(records))
    for run in _readable([each for each in records[RUNS_KEPT:] if each not in staying]):
        if run.state != "running":
            run.path.unlink(missing_ok=True)


def keys_of_named_runs(store: str) -> set[str]:
    """What the newest run of each name that the user gave used, of the store at that location."""
    folders = {workspace_folder(), Path(store).parent / RUNS_FOLDER}
    keys: set[str] = set()
    for folder in folders:
        for run in _readable(_newest_of_each_given_name(records_in(folder))):
            with suppress(OSError, RecordError):
                if run.store == store:
                    keys.update(call.key for call in read_calls(run.path) if call.key)
    return keys


def last_uses(store: str, since: float) -> dict[str, float]:
    """When a run last got each answer of that store, for the runs that lasted past `since`."""
    uses: dict[str, float] = {}
    for folder in {workspace_folder(), Path(store).parent / RUNS_FOLDER}:
        for run in _readable(records_in(folder)):
            if run.store != store or (run.ended and run.ended.timestamp() < since):
                continue
            with suppress(OSError, RecordError):
                started = run.started.timestamp()
                for call in read_calls(run.path):
                    if call.key and call.answer:
                        uses[call.key] = max(uses.get(call.key, 0), started + call.answered)
    return uses
