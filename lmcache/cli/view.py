"""`lmcache view`."""

import signal
from contextlib import nullcontext
from typing import Annotated

import typer

from lmcache.cli.opening import opened
from lmcache.cli.options import StoreOption
from lmcache.cli.runs import RUN_HELP
from lmcache.runs.folder import find_run


def view(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    other: Annotated[
        str | None, typer.Argument(metavar="LATER", help="A later run, to compare with it.")
    ] = None,
    store: StoreOption = None,
    port: Annotated[
        int,
        typer.Option("--port", min=0, max=65535, metavar="N", help="By default, any that is free."),
    ] = 0,
    no_open: Annotated[
        bool, typer.Option("--no-open", help="Print the address, and open no browser.")
    ] = False,
) -> None:
    """Read runs and entries in the browser, or compare two runs."""
    from lmcache.view.server import ViewServer, browser_at
    from lmcache.view.sources import Sources

    given = [find_run(each) for each in (run, other) if each is not None]
    with opened(store, may_be_new=store is None) as cache:
        server = ViewServer(Sources(cache, given, is_for_all_runs=store is not None), port)
        page = [("entries" if store else ""), "runs", "compare"][len(given)]
        address = "/".join([server.url, page, *(each.id for each in given)])
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        print(f"lmcache view is at {address}", "Ctrl-C stops it.", sep="\n", flush=True)
        with nullcontext() if no_open else browser_at(address):
            server.run()
