"""`lmcache rm`, `prune` and `clear`."""

import asyncio
import sys
from collections import Counter
from typing import Annotated

import typer

from lmcache import manage
from lmcache.cache.backend.catalog import Filter
from lmcache.cli import terminal
from lmcache.cli.opening import opened
from lmcache.cli.options import JsonOption, ModelOption, ProviderOption, RoleOption, StoreOption
from lmcache.manage.removal import Bounds, Plan, plan_clear, plan_prune
from lmcache.support import units

_YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
_DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]
_GROUPS_NAMED = 8


def rm(
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help="Keys, or their first digits.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove entries by key."""
    with opened(store) as cache:
        removed = asyncio.run(manage.remove(cache, *keys))
    if as_json:
        terminal.say_json({"keys": removed})
    else:
        terminal.say(*(f"removed {key}" for key in removed))


def prune(
    keep_last: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Keep the newest N.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Remove those older than 12h, 7d, 2w or 1y.")
    ] = None,
    unused_for: Annotated[
        str | None, typer.Option(metavar="AGE", help="Remove those not made or hit in that long.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Keep the newest that fit in 500MB or 1GB.")
    ] = None,
    provider: ProviderOption = None,
    model: ModelOption = None,
    role: RoleOption = None,
    dry_run: _DryRunOption = False,
    yes: _YesOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old and expired entries.

    With no bound, it is --keep-last 500 --older-than 7d, sparing what was used in 7 days or by
    the newest run of a name that you gave.
    Otherwise only the bounds given apply.
    Entries that --provider, --model or --role leave out are neither counted nor removed.
    """
    bounds = Bounds(
        keep_last,
        units.parse_duration("--older-than", older_than),
        units.parse_duration("--unused-for", unused_for),
        units.parse_size("--max-size", max_size),
    )
    with opened(store) as cache:
        plan = asyncio.run(plan_prune(cache, Filter(provider, model, role), bounds))
        if unused_for and not plan.catalog.counts_hits:
            terminal.note("This store keeps no hit times: only this project's runs count as use.")
        _ask_and_remove(plan, dry_run=dry_run, yes=yes, as_json=as_json)
    if bounds == Bounds() and not as_json:
        terminal.note("With no bound, the newest 500 under 7 days stay, and all that was used")
        terminal.note("in 7 days or by a named run; --keep-last 0 spares none.")


def clear(
    dry_run: _DryRunOption = False,
    yes: _YesOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove every entry of this cache."""
    with opened(store) as cache:
        _ask_and_remove(asyncio.run(plan_clear(cache)), dry_run=dry_run, yes=yes, as_json=as_json)


def _ask_and_remove(plan: Plan, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    removal = plan.removal()
    if not (dry_run or yes):
        # Even if nothing would go, or a script would work until the day that something did.
        if not (sys.stdin and sys.stdin.isatty()):
            raise ValueError(
                f"{units.entries(len(removal.keys))} would go, and there is no terminal "
                "to ask at; add --yes"
            )
        if removal.keys:
            for line in _account(plan, removal, "will remove"):
                terminal.note(line)
            if not typer.confirm("Remove them?", err=True):
                terminal.note("nothing was removed")
                raise typer.Exit(1)
    if not dry_run:
        with terminal.progress_bar("removing") as progress:
            removal = asyncio.run(plan.carry_out(progress))
    if as_json:
        terminal.say_json(vars(removal) | {"dry_run": dry_run})
    elif dry_run or yes or not removal.keys:
        terminal.say(*_account(plan, removal, "would remove" if dry_run else "removed"))
    else:
        terminal.say(f"removed {units.entries(len(removal.keys))}", *_left_alone(removal))


def _account(plan: Plan, removal: manage.Removal, verb: str) -> list[str]:
    count, paid = len(removal.keys), removal.paid
    if not count:
        nothing = f"nothing to remove; it has {units.entries(removal.kept)}"
        return [plan.catalog.location, nothing, *_left_alone(removal)]
    expired = f" ({removal.expired:,} expired)" if removal.expired else ""
    groups = Counter(
        f"{row.provider} {row.model}{f', {row.role}' if row.role else ''}" if row else "damaged"
        for row in plan.going.values()
    ).most_common()
    if others := groups[_GROUPS_NAMED:]:
        groups[_GROUPS_NAMED:] = [("others", sum(number for _, number in others))]
    is_partial = any(row and row.usd is None for row in plan.going.values())
    price = "" if paid.usd is None else f" and {units.dollars(paid.usd)}{'+' * is_partial}"
    return [
        plan.catalog.location,
        f"{verb} {units.entries(count)}{expired}, {units.size(removal.bytes)}, "
        f"leaving {removal.kept:,}",
        *(f"  {number:>{len(f'{count:,}')},}  {name}" for name, number in groups),
        f"making them took {units.amount(paid.input_tokens + paid.output_tokens)} tokens, "
        f"{units.duration(paid.seconds, 1)}{price}",
        *_left_alone(removal),
    ]


def _left_alone(removal: manage.Removal) -> list[str]:
    if not removal.newer:
        return []
    return [f"{units.entries(len(removal.newer))} of a newer format left alone: see lmcache verify"]
