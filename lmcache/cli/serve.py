"""`lmcache serve`."""

import signal
import sys
import time
from typing import Annotated

import typer

from lmcache.cache.masks.choice import Masks
from lmcache.cache.settings import load_settings
from lmcache.cli.options import (
    CachePathOption,
    IgnoreFieldOption,
    IgnoreHeaderOption,
    MaskOption,
    NamespaceOption,
    PolicyOption,
    RepeatsOption,
    StoreOption,
)

_STOPPING = (signal.SIGINT, signal.SIGTERM)


def masks_with(masks: list[str] | None, fields: list[str] | None) -> Masks:
    """Flags add to the settings."""
    return load_settings().masks.plus(masks or (), fields or ())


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
    mask: MaskOption = None,
    ignore_field: IgnoreFieldOption = None,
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
    masks = masks_with(mask, ignore_field)
    transport = CachingTransport(
        store,
        policy,
        namespace=namespace,
        repeats=repeats,
        ignore_headers=ignore_header or (),
        cache_paths=cache_path,
        masks=masks.names,
        ignore_fields=masks.field_names,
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
