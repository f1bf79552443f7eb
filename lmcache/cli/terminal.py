"""Printing. Stored text is only ever printed as text, with its control characters spelled out."""

import dataclasses
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal

from rich.cells import cell_len, set_cell_size

from lmcache.lm.cost import Cost
from lmcache.manage.progress import Progress
from lmcache.support.text import printable


def width() -> int:
    return max(60, shutil.get_terminal_size().columns)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line).rstrip(" "))


def note(line: str) -> None:
    """Beside the result, so that a script which reads that does not get it."""
    sys.stdout.flush()
    print(printable(line), file=sys.stderr)


def say_json(value: object) -> None:
    print(to_json(value, indent=2))


def to_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=_as_data)


def _as_data(value: object) -> object:
    if isinstance(value, Cost):
        return value.__dict__
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        return {f.name: vars(value)[f.name] for f in dataclasses.fields(value) if f.repr}
    raise TypeError(f"a {type(value).__name__} is not JSON")


def cells(text: str) -> int:
    """The columns that `text` takes when it is printed."""
    return cell_len(printable(text))


def fit(text: str, columns: int) -> str:
    """`text` in exactly that many columns."""
    shown = printable(text[: 4 * columns])
    if cell_len(shown) > columns:
        shown = f"{set_cell_size(shown, columns - 3).rstrip()}..."
    return set_cell_size(shown, columns)


@contextmanager
def progress_bar(verb: str) -> Iterator[Progress | None]:
    """Only for a person: there is none where the error stream is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress  # Slow to import.

    with progress.Progress(
        progress.TextColumn(verb),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
