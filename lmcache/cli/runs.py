"""`lmcache runs`."""

import asyncio
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain
from typing import Annotated, Any

import typer

from lmcache import manage
from lmcache.cache.backend import catalog_of
from lmcache.cli import terminal
from lmcache.cli.collecting import collecting_rarely
from lmcache.cli.opening import opened
from lmcache.cli.options import JsonOption, LimitOption, most_to_list
from lmcache.cli.table import table
from lmcache.runs import wording
from lmcache.runs.record import NO_COST, Figures
from lmcache.stores.base import BaseStore
from lmcache.stores.open import url_scheme
from lmcache.support import units

RUN_HELP = "A name, an id or its first digits, last, last~N, a run_dir or an exported run."
_RUNS_LISTED = 20
_CALLS_LISTED = 40
_COST_FIELDS = ("llm_calls", "input_tokens", "output_tokens", "seconds", "usd")


def runs(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the runs with their costs, or one run's calls."""
    most = most_to_list(limit, as_json, _RUNS_LISTED if run is None else _CALLS_LISTED)
    if run is not None:
        with collecting_rarely():
            (_say_run_as_json if as_json else _say_run)(asyncio.run(manage.runs(run)), most)
        return
    listed = asyncio.run(manage.runs())
    if as_json:
        terminal.say_json([summary_data(each) for each in listed.runs[:most]])
    else:
        _say_runs(listed.runs, most)
    for fault in listed.unreadable.values():
        terminal.note(f"lmcache: {fault}")


def _say_runs(listed: Sequence[manage.RunSummary], most: int | None) -> None:
    if not listed:
        terminal.say("no runs yet; each Runtime, capture and lmcache run records one")
        return
    rows = [("id", "name", "started", "took", "calls", "hits", "spent", "saved")]
    for run in listed[:most]:
        totals = run.totals
        name = f"{run.name} (replay)" if run.replay_of else run.name
        figures = f"{totals.calls:,}", f"{totals.hits:,}", *_costs(totals)
        rows.append((run.id[:8], name, started(run), _took(run), *figures))
    terminal.say(*table(rows, left=3, shrinking=1))
    if most and len(listed) > most:
        terminal.note(f"These are the newest {most:,} of {len(listed):,}; --limit 0 lists all.")


def started(run: manage.RunSummary) -> str:
    return f"{run.started.astimezone():%b %d %H:%M}"


def _took(run: manage.RunSummary) -> str:
    return units.duration((run.ended - run.started).total_seconds(), 1) if run.ended else run.state


def _costs(totals: manage.RunTotals) -> tuple[str, str]:
    return wording.spent(totals), wording.saved(totals)


def _say_run(found: manage.Run, most: int | None) -> None:
    run, calls = found.summary, found.calls
    facts = {
        "run": f"{run.id}  {run.name}",
        "started": f"{run.started.astimezone():%Y-%m-%d %H:%M:%S %Z}, "
        f"{'took ' if run.ended else ''}{_took(run)}",
        "replays": run.replay_of,
        "commit": run.commit,
        "store": run.store,
        "policy": run.policy,
    }
    terminal.say(*(f"{name:<9}{fact}" for name, fact in facts.items() if fact), "")
    terminal.say(*_totals_table(found))
    if calls:
        terminal.say("", *_calls_table(calls[:most]))
    if most and len(calls) > most:
        terminal.note(f"These are the first {most:,} of {len(calls):,}; --limit 0 lists all.")
    if run.left_out:
        terminal.note(f"The record was full: {run.left_out:,} later calls are only in the total.")


def _totals_table(found: manage.Run) -> list[str]:
    groups: dict[str, Mapping[str, manage.RunTotals]] = {"role": found.roles, "model": found.models}
    named = [
        (f"{kind} {name}", totals)
        for kind, group in groups.items()
        for name, totals in group.items()
        if (kind, name, len(group)) != ("role", "default", 1)
    ]
    rows: list[tuple[str, ...]] = [("", "calls", "hits", "failed", "spent", "saved")]
    for name, totals in [*named, ("total", found.summary.totals)]:
        counts = totals.calls, totals.hits, totals.failed
        rows.append((name, *(f"{count:,}" for count in counts), *_costs(totals)))
    return table(rows, left=1, shrinking=0)


def _calls_table(calls: Sequence[manage.RecordedCall]) -> list[str]:
    has_roles = any(call.role for call in calls)
    rows = [("call", "key", "role" if has_roles else "model", "label", "status", "asked", "took")]
    for call in calls:
        why = call.error or call.reason
        rows.append(
            (
                str(call.number),
                (call.key or "")[:8],
                call.role or call.model,
                call.label or "",
                f"{call.status} ({why})" if why else call.status,
                f"{call.asked:.2f}s",
                f"{call.answered - call.asked:.2f}s",
            )
        )
    costs = chain(["spent"], ("" if c.paid is NO_COST else _paid(c.paid) for c in calls))
    return table([(*row, cost) for row, cost in zip(rows, costs, strict=True)], 5, 3)


def _paid(figures: Figures) -> str:
    _, inputs, outputs, _, usd = figures
    return f"{inputs + outputs:,} tokens" if usd is None else units.dollars(Decimal(usd))


def _say_run_as_json(found: manage.Run, most: int | None) -> None:
    """A line for each call, which is several times quicker than indenting."""
    opening = summary_data(found.summary) | {"roles": found.roles, "models": found.models}
    print(terminal.to_json(opening, indent=2).removesuffix("\n}") + ',\n  "calls": [', end="")
    for place, call in enumerate(found.calls[:most]):
        print(f"{',' if place else ''}\n    {json.dumps(call_data(call))}", end="")
    print("\n  ]\n}")


@contextmanager
def opened_for_runs(name: str | None, *runs: manage.RunSummary) -> Iterator[BaseStore | None]:
    """None leaves each run to its own store. A server's password is only in the settings."""
    locations = {run.store for run in runs if not run.is_exported}
    if name is None and not any(map(url_scheme, locations)):
        yield None
        return
    with opened(name, may_be_new=name is None) as store:
        yield store if name or locations == {catalog_of(store).location} else None


def summary_data(run: manage.RunSummary) -> dict[str, Any]:
    return vars(run) | {"path": str(run.path)}


def call_data(call: manage.RecordedCall) -> dict[str, Any]:
    return {
        "number": call.number,
        "key": call.key,
        "answer": call.answer,
        "status": call.status,
        "reason": call.reason,
        "error": call.error,
        "role": call.role,
        "model": call.model,
        "label": call.label,
        "repeat": call.repeat,
        "asked": call.asked,
        "answered": call.answered,
        "spent": dict(zip(_COST_FIELDS, call.paid, strict=True)),
        "saved": dict(zip(_COST_FIELDS, call.spared, strict=True)),
    }
