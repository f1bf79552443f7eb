"""`lmcache run`."""

import json
import logging
import os
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

import typer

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
from lmcache.cli.run_refusals import say
from lmcache.cli.serve import masks_with

if TYPE_CHECKING:
    from lmcache.cache.report import Report
    from lmcache.cli.run_servers import RunServers
    from lmcache.runtime.budget import Budget
    from lmcache.wire.prices import Price

_NO_CALL = (
    "no model call came through the cache, of the APIs that it knows. A program that is neither "
    "Python nor Node has to read OPENAI_BASE_URL or its like, and one with a cache of its own may "
    "have asked nothing."
)


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    store: StoreOption = None,
    policy: PolicyOption = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Record it under this name, such as baseline."),
    ] = None,
    replay: Annotated[
        str | None,
        typer.Option(
            "--replay", metavar="RUN", help="Give it that run's answers, and send nothing."
        ),
    ] = None,
    progress: Annotated[
        bool, typer.Option("--progress", help="Keep calls, hits and dollars on the last row.")
    ] = False,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Read and store nothing; still count what is spent.")
    ] = False,
    budget_usd: Annotated[
        str | None,
        typer.Option(
            "--budget-usd", metavar="N", help="Refuse live calls once N dollars are spent."
        ),
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(
            "--price",
            metavar="MODEL=IN/OUT",
            help="A model's dollars per million input and output tokens. Repeatable.",
        ),
    ] = None,
    repeats: RepeatsOption = "distinct",
    namespace: NamespaceOption = "",
    ignore_header: IgnoreHeaderOption = None,
    cache_path: CachePathOption = None,
    mask: MaskOption = None,
    ignore_field: IgnoreFieldOption = None,
) -> None:
    """Run a program with its model calls cached and recorded."""
    from lmcache.cli.run_servers import RunServers  # First: it names a missing extra.

    # isort: split
    from lmcache.cli.run_child import CannotStart, run_child
    from lmcache.cli.run_progress import showing_progress
    from lmcache.http.meter import CommandMeter
    from lmcache.http.transport import CachingTransport
    from lmcache.runs.naming import name_of_command
    from lmcache.runtime.runs import build_run_engine, end_run
    from lmcache.support.waiting import run_blocking

    if replay is not None and (no_cache or policy not in (None, "cache-only")):
        raise ValueError("a replay is offline; leave out --policy and --no-cache, or --replay")
    masks = masks_with(mask, ignore_field)
    engine = build_run_engine(
        store,
        policy,
        name=name,
        replay=replay,
        default_name=name_of_command(command),
        callers_are_remote=True,
        enabled=False if no_cache else None,
        meter=CommandMeter(_budget(budget_usd), dict(map(_model_and_price, price or ()))),
        namespace=namespace,
        repeats=repeats,
        masks=masks.names,
        ignore_fields=masks.field_names,
    )
    transport = CachingTransport._over(engine, ignore_header or (), cache_paths=cache_path)
    # For a program that uses lmcache itself.
    inherited = {"LMCACHE_POLICY": engine.policy.value} if policy or replay else {}
    inherited |= {"LMCACHE_ENABLED": "false"} if no_cache else {}
    inherited |= {"LMCACHE_STORE": _from_any_folder(store)} if store else {}
    inherited |= {"LMCACHE_CACHE_PATHS": ",".join(cache_path)} if cache_path else {}
    inherited |= {"LMCACHE_MASKS": json.dumps(engine.masks.names)} if mask or replay else {}
    inherited |= {"LMCACHE_IGNORE_FIELDS": ",".join(masks.field_names)} if ignore_field else {}
    logging.basicConfig(format="%(name)s: %(message)s")  # Among the command's own output.
    with RunServers(transport, os.environ | inherited) as servers:
        try:
            with showing_progress(transport.report) if progress else nullcontext():
                status = run_child(command, servers)
        except CannotStart as error:
            say(str(error))
            raise typer.Exit(error.status) from None
    run_blocking(end_run(engine))
    _print_summary(transport.report(), servers)
    raise typer.Exit(status or int(servers.refusals.count > 0))


def _from_any_folder(store: str) -> str:
    from lmcache.stores.open import url_scheme

    is_path = store not in ("sqlite", "json", "memory:") and not url_scheme(store)
    return os.path.abspath(os.path.expanduser(store)) if is_path else store


def _budget(dollars: str | None) -> "Budget | None":
    from lmcache.runtime.budget import Budget

    try:
        return None if dollars is None else Budget.model_validate({"usd": dollars})
    except ValueError:
        raise ValueError(f"--budget-usd is {dollars!r}; give dollars, such as 2.50") from None


def _model_and_price(text: str) -> "tuple[str, Price]":
    from lmcache.wire.prices import Price

    model, _, figures = text.rpartition("=")
    per_input, _, per_output = figures.partition("/")
    with suppress(ValueError):
        if model := model.strip():
            return model, Price(input=per_input, output=per_output)
    raise ValueError(
        f"--price is {text!r}; give dollars per million input and output tokens, "
        "such as my-model=0.50/1.50"
    )


def _print_summary(report: "Report", servers: "RunServers") -> None:
    from lmcache.support.text import printable

    total = report.total
    parts = [str(report)] if report.roles else []
    was_called = total.hits or total.misses or total.refreshed or total.failed
    if not (was_called or total.spent.llm_calls):
        parts.append(_NO_CALL)
    if not servers.listener.was_used:
        for file in dict.fromkeys(servers.redirection.chosen_elsewhere.values()):
            parts.append(
                f"{printable(file)} names a base URL; export it, or only Python and Node programs "
                "have their calls to it cached"
            )
    if servers.refusals.count:
        parts.append(str(servers.refusals))
    say("\n".join(parts), "\nlmcache:\n" if report.roles else "lmcache: ")
