"""`lmcache stats`."""

import asyncio
import time
from datetime import datetime
from itertools import groupby

from lmcache import manage
from lmcache.cli import terminal
from lmcache.cli.opening import opened
from lmcache.cli.options import JsonOption, StoreOption
from lmcache.support import units


def stats(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show what is stored, and what it has saved."""
    with opened(store) as cache:
        found = asyncio.run(manage.stats(cache))
    if as_json:
        terminal.say_json(found)
        return
    terminal.say(found.store, _headline(found.total))
    if found.groups:
        terminal.say("", *_table(found))
    if notes := _notes(found):
        terminal.say("", *notes)


def _headline(total: manage.StatsGroup) -> str:
    if not total.entries:
        return "no entries"
    expired = f" ({total.expired:,} expired)" if total.expired else ""
    return (
        f"{units.entries(total.entries)}{expired}, {units.size(total.bytes)}, "
        f"newest {_age(total.newest)} old, oldest {_age(total.oldest)}"
    )


def _age(made: datetime | None) -> str:
    return units.duration(time.time() - made.timestamp()) if made else ""


def _table(found: manage.Stats) -> list[str]:
    counts_hits = found.total.hits is not None
    heads = ["entries", "size", "oldest", *["hits"] * counts_hits, "tokens", "time", "dollars"]
    rows = [("provider model, role", heads)]
    for (provider, model), members in groupby(found.groups, lambda g: (g.provider, g.model)):
        groups = list(members)
        if len(groups) == 1 and groups[0].role is None:
            rows.append((f"{provider} {model}", _cells(groups[0])))
        else:
            rows.append((f"{provider} {model}", []))
            rows += [(f"  {each.role or '(no role)'}", _cells(each)) for each in groups]
    if len(found.groups) > 1:
        rows.append(("total", _cells(found.total)))

    widths = [2 + max(map(len, column)) for column in zip(*(c for _, c in rows if c), strict=True)]
    longest = max(terminal.cells(name) for name, cells in rows if cells)
    names = max(10, min(longest, terminal.width() - sum(widths)))
    banner = (" saved " if counts_hits else " paid ").center(sum(widths[-3:]) - 2, "-")
    lines = [banner.rjust(names + sum(widths))]
    for name, cells in rows:
        if not cells or terminal.cells(name) > names:  # A name is never cut: it is typed back in.
            lines.append(name)
            name = ""
        if cells:
            lines.append(terminal.fit(name, names) + "".join(map(str.rjust, cells, widths)))
    return lines


def _cells(group: manage.StatsGroup) -> list[str]:
    cost = group.saved or group.paid
    usd = cost.usd if group.unpriced < group.entries else None
    return [
        f"{group.entries:,}",
        units.size(group.bytes),
        _age(group.oldest),
        *([] if group.hits is None else [units.amount(group.hits)]),
        units.amount(cost.input_tokens + cost.output_tokens),
        units.duration(cost.seconds, 1),
        units.dollars(usd) + ("+" if usd is not None and group.unpriced else ""),
    ]


def _notes(found: manage.Stats) -> list[str]:
    total, notes = found.total, []
    if total.entries and total.hits is None:
        notes.append("This store does not count hits, so what it has saved is not known.")
    if 0 < total.unpriced < total.entries:
        notes.append(f"+ leaves out {units.entries(total.unpriced)} with no known price.")
    if found.unreadable:
        notes.append(f"{units.entries(found.unreadable)} cannot be read: see lmcache verify.")
    return notes
