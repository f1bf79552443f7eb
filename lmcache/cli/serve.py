"""`lmcache serve`."""

import signal
import sys
import time
from typing import Annotated, Literal

import typer

from lmcache.cli.options import StoreOption

_STOPPING = (signal.SIGINT, signal.SIGTERM)

PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="read-write, read-only, cache-only, refresh or never. By default, the settings'.",
    ),
]
RepeatsOption = Annotated[
    Literal["same", "distinct"],
    typer.Option("--repeats", help="With distinct, the nth identical request is the nth sample."),
]
NamespaceOption = Annotated[
    str, typer.Option("--namespace", metavar="NAME", help="Keep these answers apart from others.")
]
IgnoreHeaderOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-header", metavar="NAME", help="Leave this header out of the key. Repeatable."
    ),
]
CachePathOption = Annotated[
    list[str] | None,
    typer.Option("--cache-path", metavar="PATH", help="Also cache POSTs to this path. Repeatable."),
]


def serve(
    port: Annotated[
        int,
        typer.Option("--port", min=0, max=65535, metavar="N", help="0 is any free port."),
    ] = 8417,
    upstream: Annotated[
        list[str] | None,
        typer.Option(
            "--upstream",
            metavar="NAME=URL",
            help="Serve URL at /NAME. Repeatable. openai, anthropic and gemini are built in.",
        ),
    ] = None,
    store: StoreOption = None,
    policy: PolicyOption = None,
    repeats: RepeatsOption = "same",
    namespace: NamespaceOption = "",
    ignore_header: IgnoreHeaderOption = None,
    cache_path: CachePathOption = None,
) -> None:
    """Run a caching proxy on this machine, for clients in any language."""
    from lmcache.http.proxy.server import (
        ProxyServer,  # First: it names the extra if that is missing.
    )

    # isort: split
    from lmcache.http.proxy.app import Proxy
    from lmcache.http.proxy.upstreams import parse_upstreams, shown
    from lmcache.http.transport import CachingTransport

    upstreams = parse_upstreams(upstream or ())
    transport = CachingTransport(
        store,
        policy,
        namespace=namespace,
        repeats=repeats,
        ignore_headers=ignore_header or (),
        cache_paths=cache_path,
    )
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        for each in _STOPPING:  # The first signal waits for the calls that were sent.
            signal.signal(each, signal.SIG_DFL)

    for number in _STOPPING:
        signal.signal(number, stop)
    with ProxyServer(Proxy(transport, upstreams), port) as server:
        lines = [f"  {server.url}/{name} -> {shown(url)}" for name, url in upstreams.items()]
        print(f"lmcache is serving at {server.url}", *lines, sep="\n", flush=True)
        while server.is_running and not received:
            time.sleep(0.1)
    if (report := transport.report()).roles:
        print(report, file=sys.stderr)
    if not received:
        raise OSError("the proxy stopped by itself")
