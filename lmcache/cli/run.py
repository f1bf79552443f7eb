"""`lmcache run`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lmcache.cli.options import StoreOption
from lmcache.cli.serve import IgnoreHeaderOption, NamespaceOption, PolicyOption, RepeatsOption

if TYPE_CHECKING:
    from lmcache.http.proxy.app import Proxy
    from lmcache.runtime.budget import Budget

_NO_CALL = (
    "no model call came through the cache, of the APIs that it knows. A client that is given its "
    "base URL in code does not read OPENAI_BASE_URL or its like, and one with a cache of its own "
    "may have asked nothing."
)


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    store: StoreOption = None,
    policy: PolicyOption = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Read and store nothing; still count what is spent.")
    ] = False,
    budget_usd: Annotated[
        str | None,
        typer.Option("--budget-usd", metavar="N", help="Refuse live calls once N is spent."),
    ] = None,
    repeats: RepeatsOption = "distinct",
    namespace: NamespaceOption = "",
    ignore_header: IgnoreHeaderOption = None,
) -> None:
    """Run a program in any language with its model calls cached, and say what they cost."""
    from lmcache.http.proxy.server import (
        ProxyServer,  # First: it names the extra if that is missing.
    )

    # isort: split
    from lmcache.cache.engine.engine import Engine
    from lmcache.cache.policy import CACHE_ONLY
    from lmcache.cli.run_child import CannotStart, run_child
    from lmcache.cli.run_environment import Redirection
    from lmcache.http.meter import CommandMeter
    from lmcache.http.proxy.app import Proxy
    from lmcache.http.transport import CachingTransport
    from lmcache.runtime.settings import load_settings

    settings = load_settings(policy=policy, enabled=False if no_cache else None)
    engine = Engine(
        settings.open(store),
        settings.policy,
        namespace=namespace,
        repeats=repeats,
        forced=settings.forced,
        meter=CommandMeter(_budget(budget_usd), None),
    )
    redirection = Redirection(os.environ)
    for name in redirection.overridden_in(Path(".env")):
        advice = "export it before lmcache run, or its calls may go to the hosted API"
        print(f"lmcache: {name} in .env is overridden; {advice}", file=sys.stderr)
    transport = CachingTransport._over(engine, ignore_header or ())
    secret = os.urandom(12).hex()
    proxy = Proxy(transport, redirection.upstreams, secret=secret, aliases=redirection.aliases)
    # For a program that uses lmcache itself.
    inherited = {"LMCACHE_POLICY": settings.policy.value} if policy else {}
    inherited |= {"LMCACHE_ENABLED": "false"} if no_cache else {}
    with ProxyServer(proxy) as server:
        added = redirection.variables(server.url, is_offline=settings.forced is CACHE_ONLY)
        try:
            status = run_child(command, {**os.environ, **inherited, **added})
        except CannotStart as error:
            print(f"lmcache: {error}", file=sys.stderr)
            raise typer.Exit(error.status) from None
    _print_summary(proxy)
    raise typer.Exit(status)


def _budget(dollars: str | None) -> "Budget | None":
    from lmcache.runtime.budget import Budget

    try:
        return None if dollars is None else Budget.model_validate({"usd": dollars})
    except ValueError:
        raise ValueError(f"--budget-usd is {dollars!r}; give dollars, such as 2.50") from None


def _print_summary(proxy: "Proxy") -> None:
    from lmcache.http.question import NOT_A_CALL
    from lmcache.support.text import printable

    report = proxy.transport.report()
    total = report.total
    was_called = total.hits or total.misses or total.refreshed or total.failed
    parts = [str(report)] if report.roles else []
    if not was_called and total.bypasses.keys() <= {NOT_A_CALL}:
        parts.append(_NO_CALL)
    if proxy.first_refusal:
        lines = map(printable, proxy.first_refusal.split("\n"))
        parts.append("the first call that was refused:\n  " + "\n  ".join(lines))
    opening = "\nlmcache:\n" if report.roles else "lmcache: "
    with suppress(OSError):  # With the terminal or the pipe gone, the exit status still counts.
        print(opening + "\n".join(parts), file=sys.stderr, flush=True)
