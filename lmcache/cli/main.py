"""The `lmcache` command: its list of commands, and how it ends when something goes wrong."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from lmcache.cache.errors import LmCacheError
from lmcache.cli import diff, looking, moving, removing, run, runs, serve, stats, view
from lmcache.cli.options import StoreOption
from lmcache.lm.errors import LmError
from lmcache.support.text import printable

_INTERRUPTED = 130

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# All after the program's name is the program's own, with or without a "--" before it.
app.command(context_settings={"allow_interspersed_args": False})(run.run)
for _command in (
    runs.runs,
    diff.diff,
    view.view,
    serve.serve,
    stats.stats,
    looking.ls,
    looking.show,
    looking.why,
    removing.rm,
    removing.prune,
    removing.clear,
    moving.export,
    moving.import_,
    moving.copy,
    moving.verify,
):
    app.command(_command.__name__.rstrip("_"))(_command)


@app.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    store: StoreOption = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A cache for language-model responses: pay once, replay exactly."""
    if version:
        from importlib import metadata  # Slow to import.

        print(f"lmcache {metadata.version('lmcache-responses')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
    elif store is not None and context.invoked_subcommand == "copy":
        raise ValueError("copy takes no --store; give both stores, as in lmcache copy SRC DST")
    elif store is not None:  # It means the same before the command's name as after it.
        context.default_map = {context.invoked_subcommand: {"store": store}}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = typer.main.get_command(app).main(
            arguments, "lmcache", standalone_mode=False, windows_expand_args=False
        )
        sys.stdout.flush()
    except BrokenPipeError:
        # Or Python would report it when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        return _fail(f"{subject}{error.strerror or error}")
    except (ValueError, ImportError, LmCacheError, LmError) as error:
        return _fail(str(error))
    return status or 0


def _fail(message: str, status: int = 1) -> int:
    print(f"lmcache: {printable(message)}", file=sys.stderr)
    return status
