"""`lmcache export`, `import`, `copy` and `verify`."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from lmcache import manage
from lmcache.cache.backend import catalog_of
from lmcache.cli import terminal
from lmcache.cli.collecting import collecting_rarely
from lmcache.cli.opening import opened
from lmcache.cli.options import JsonOption, StoreOption
from lmcache.cli.runs import opened_for_runs
from lmcache.runs.folder import find_run, runs_of_name, workspace_folder
from lmcache.stores.open import url_scheme
from lmcache.support import units

_ReplaceOption = Annotated[
    bool, typer.Option("--replace", help="Replace answers that the target has under the same keys.")
]


def export(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Where to write, or - for standard output.")
    ] = "-",
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="Only this run, and the answers that it needs."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write every entry, or one run, as JSON Lines."""
    is_piped = file == "-"
    if is_piped and sys.stdout.isatty():
        raise ValueError("give a file to export to, such as cache.jsonl, or redirect the output")
    if url_scheme(file) or file.lower().endswith((".sqlite", ".sqlite3", ".db")):
        raise ValueError("an export is a file such as cache.jsonl; lmcache copy fills a store")
    if run is None and (file == "last" or runs_of_name(workspace_folder(), file)):
        raise ValueError(
            f"{file!r} is a run; give a FILE and --run {file}, or ./{file} for every entry"
        )
    found = None if run is None else find_run(run)
    with (
        nullcontext() if is_piped else _unwinding_on_signals(),
        opened_for_runs(store, found) if found else opened(store) as cache,
        terminal.progress_bar("exporting") as progress,
    ):
        target = sys.stdout.buffer if is_piped else file
        if found:
            done = asyncio.run(manage.export_run(found, target, store=cache, progress=progress))
        else:
            assert cache
            done = asyncio.run(manage.export_entries(cache, target, progress=progress))
    verb = f"exported the run {found.name} ({found.id[:8]}) and" if found else "exported"
    _report(done, verb, as_json, terminal.note if is_piped else terminal.say)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A signal that ends the process would otherwise leave the unfinished file behind."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in signal.Signals
        if is_main and number.name in ("SIGTERM", "SIGHUP")
        if signal.getsignal(number) is signal.SIG_DFL
    ]

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal stops at once.
        sys.exit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="An export, or - for standard input.")
    ],
    replace: _ReplaceOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the entries of an export."""
    with (
        collecting_rarely(),
        opened(store, may_be_new=True) as cache,
        terminal.progress_bar("importing") as progress,
    ):
        source = sys.stdin.buffer if file == "-" else file
        done = asyncio.run(manage.import_entries(cache, source, replace=replace, progress=progress))
    _report(done, "imported", as_json, terminal.say)


def copy(
    source: Annotated[str, typer.Argument(metavar="SRC", help="The store to read.")],
    target: Annotated[str, typer.Argument(metavar="DST", help="The store to add to.")],
    replace: _ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add one store's entries to another."""
    with (
        collecting_rarely(),
        opened(source) as origin,
        opened(target, may_be_new=True) as destination,
        terminal.progress_bar("copying") as progress,
    ):
        done = asyncio.run(manage.copy(origin, destination, replace=replace, progress=progress))
    _report(done, "copied", as_json, terminal.say)


def _report(done: manage.Transfer, verb: str, as_json: bool, say: Callable[[str], None]) -> None:
    if as_json:
        say(terminal.to_json(done))
    else:
        present = f"; {done.present:,} there already" if done.present else ""
        expired = f"; {done.expired:,} left out as expired" if done.expired else ""
        say(f"{verb} {units.entries(done.written)}{present}{expired}")
        if done.conflicts:
            say(f"the target kept its own answer for {done.conflicts:,}; --replace takes these")
        for fault in done.faults.values():
            terminal.note(f"lmcache: {fault}")
    if done.faults:
        raise typer.Exit(1)


def verify(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Read every entry, and name the damaged ones."""
    with opened(store) as cache, terminal.progress_bar("verifying") as progress:
        found = asyncio.run(manage.verify(cache, progress=progress))
    if as_json:
        terminal.say_json(found)
    else:
        location = catalog_of(cache).location
        for key, reason in {**found.damaged, **found.newer}.items():
            terminal.say(key, f"  {reason.replace(f'entry {key[:8]} in {location}', 'it')}")
        newer = f", {len(found.newer):,} of a newer format" if found.newer else ""
        damaged = f"{len(found.damaged):,} damaged" if found.damaged else "none damaged"
        remedy = "; lmcache rm KEY removes one" if found.damaged else ""
        terminal.say(
            *found.store_faults, f"{units.entries(found.entries)}, {damaged}{newer}{remedy}"
        )
    if found.damaged or found.store_faults:
        raise typer.Exit(1)
