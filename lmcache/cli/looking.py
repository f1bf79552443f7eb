"""`lmcache ls`, `show` and `why`."""

import asyncio
import json
import textwrap
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import typer

from lmcache import manage
from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.cache.explain.diff import shared_start
from lmcache.cli import terminal
from lmcache.cli.opening import opened
from lmcache.cli.options import (
    JsonOption,
    LimitOption,
    ModelOption,
    ProviderOption,
    RoleOption,
    StoreOption,
    most_to_list,
)
from lmcache.manage import readable
from lmcache.support import units
from lmcache.support.text import printable

_LISTED = 20
_PREVIEW = 300
_DIFFERENCES_SHOWN = 10
_BESIDE_NAMES = len("- nearest  3fa81c09  , 59min ago")
_AROUND_THE_REQUEST = ("endpoint", "namespace", "sample")


def ls(
    provider: ProviderOption = None,
    model: ModelOption = None,
    role: RoleOption = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only those older than 12h, 7d, 2w or 1y.")
    ] = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only those newer than this.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option("--text", metavar="TEXT", help="Only those with it in a message or answer."),
    ] = None,
    limit: LimitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List entries, the newest first."""
    older = units.parse_duration("--older-than", older_than)
    newer = units.parse_duration("--newer-than", newer_than)
    most = most_to_list(limit, as_json, _LISTED)
    with opened(store) as cache:
        entries = manage.list_entries(
            cache,
            provider=provider,
            model=model,
            role=role,
            older_than=older,
            newer_than=newer,
            text=text,
            limit=most and most + (not as_json),  # One more shows whether there are more.
        )
        asyncio.run(_list_as_json(entries) if as_json else _list(entries, most))


async def _list_as_json(entries: AsyncIterator[LmCacheEntry]) -> None:
    before = "[\n"
    async for entry in entries:
        print(f"{before}  {terminal.to_json(_summary(entry))}", end="")
        before = ",\n"
    print("[]" if before == "[\n" else "\n]")


def _summary(entry: LmCacheEntry) -> dict[str, Any]:
    named = ("key", "created_at", "provider", "model", "role", "namespace", "cost")
    return {name: getattr(entry, name) for name in named} | {
        "expired": entry.is_expired(time.time()),
        "prompt": readable.prompt(entry),
        "answer": readable.answer(entry),
    }


async def _list(entries: AsyncIterator[LmCacheEntry], most: int | None) -> None:
    rows = [("key", "age", "model", "role", "prompt", "answer")]
    rows += [_row(entry) async for entry in entries]
    if len(rows) == 1:
        terminal.say("no entries")
        return
    has_more = most is not None and len(rows) > most + 1
    rows = rows[:-1] if has_more else rows
    longest = [max(map(terminal.cells, column)) for column in zip(*rows, strict=True)]
    has_roles = any(row[3] for row in rows[1:])
    widths = [8, longest[1], min(longest[2], terminal.width() // 5), min(longest[3], 8) * has_roles]
    room = terminal.width() - sum(each + 2 for each in widths if each) - 2
    prompt = min(longest[4], max(room * 3 // 5, room - longest[5]))
    widths += [prompt, room - prompt]
    for row in rows:
        terminal.say(
            "  ".join(terminal.fit(*pair) for pair in zip(row, widths, strict=True) if pair[1])
        )
    if has_more:
        terminal.note(f"These are the newest {most:,}; --limit 0 lists all.")


def _row(entry: LmCacheEntry) -> tuple[str, str, str, str, str, str]:
    now = time.time()
    age = "expired" if entry.is_expired(now) else units.duration(now - entry.created_at.timestamp())
    prompt = readable.prompt(entry) if readable.conversation(entry) else "(not kept)"
    asked, answered = (
        " ".join(text[:_PREVIEW].split()) for text in (prompt, readable.answer(entry))
    )
    return entry.key[:8], age, entry.model, entry.role or "", asked, answered


def show(
    key: Annotated[str, typer.Argument(metavar="KEY", help="A key, or its first digits.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one entry's conversation and answer."""
    with opened(store) as cache:
        entry = asyncio.run(manage.read_entry(cache, key))
    if as_json:
        terminal.say_json(json.loads(entry.to_bytes()))
        return
    for name, value in _facts(entry).items():
        if value:
            _say_wrapped(value, f"{name:<11}", " " * 11)
    for number, (path, option) in enumerate(readable.options(entry).items()):
        heading = "" if number else "options"
        _say_wrapped(
            f"{path}: {json.dumps(option, ensure_ascii=False)}", f"{heading:<11}", " " * 13
        )
    turns = [(turn.role, readable.text_of(turn)) for turn in readable.conversation(entry)]
    turns = turns or [("request", "(its text was not kept)")]
    for role, text in (*turns, ("answer", readable.answer(entry))):
        # Indented, so that no stored text can pass for a heading.
        terminal.say("", f"{role}:")
        for line in text.split("\n"):
            _say_wrapped(line.expandtabs(4), "  ", "  ")


def _facts(entry: LmCacheEntry) -> dict[str, str | None]:
    made, cost, response = entry.created_at, entry.cost, entry.response
    age = time.time() - made.timestamp()
    life = "never"
    if entry.ttl:
        left = entry.ttl.total_seconds() - age
        life = f"in {units.duration(left)}" if left > 0 else f"expired {units.duration(-left)} ago"
    answered_by = f" (answered by {response.model})" * (response.model not in (None, entry.model))
    return {
        "key": entry.key,
        "made": f"{made:%Y-%m-%d %H:%M:%S %Z}, {units.duration(age)} ago",
        "expires": life,
        "model": f"{entry.provider} {entry.model}{answered_by}",
        "endpoint": entry.fingerprint,
        "role": entry.role,
        "namespace": entry.namespace,
        "masks": ", ".join(entry.masks.names) if entry.masks else None,
        "ignored": ", ".join(entry.masks.fields) if entry.masks else None,
        "cost": f"{cost.input_tokens:,} tokens in, {cost.output_tokens:,} out, "
        f"{units.duration(cost.seconds, 1)}, "
        f"{'price unknown' if cost.usd is None else units.dollars(cost.usd)}",
        "finish": None if isinstance(response, HttpResponse) else response.finish_reason,
        "format": "never became valid" if entry.format == "fallback" else None,
    }


def _say_wrapped(text: str, first: str, later: str) -> None:
    lines = textwrap.wrap(
        printable(text),
        terminal.width(),
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    terminal.say(*lines or [""])


def why(
    key: Annotated[
        str | None,
        typer.Argument(metavar="KEY", help="A key, or its first digits. By default, the newest."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a request differs from the nearest earlier one."""
    with opened(store) as cache:
        found = asyncio.run(manage.why(cache, key))
    entry, nearest, differences = found.entry, found.nearest, found.differences
    suggestion, masked = found.suggestion, entry.masks.used if entry.masks else ()
    if as_json:
        keys = {"key": entry.key, "nearest": nearest and nearest.key, "differences": differences}
        of_masks = {"masked": masked, "suggestion": suggestion}
        terminal.say_json(keys | {name: each for name, each in of_masks.items() if each})
        return
    if nearest is None:
        terminal.say(f"entry {_named(entry)}", "has no earlier request of its kind and namespace")
        return
    terminal.say(f"- nearest  {_named(nearest)}", f"+ entry    {_named(entry)}")
    if masked:
        terminal.say("", f"masked, and not compared: {', '.join(masked)}")
    if not differences:
        terminal.say("", f"They differ in nothing {'else ' * bool(masked)}that entries record.")
    is_only = len(differences) == 1 and differences[0].path in _AROUND_THE_REQUEST
    for each in differences[:_DIFFERENCES_SHOWN]:
        title = f"only the {each.path} differs" if is_only else f"{each.path} differs"
        terminal.say("", f"{title} ({each.note})" if each.note else title)
        if each.before:
            terminal.say(f"  - {each.before}", f"  + {each.after}")
            same = each.before[: shared_start(each.before, each.after)]
            if same.lstrip('."'):
                terminal.say(" " * (4 + terminal.cells(same)) + "^")
    if len(differences) > _DIFFERENCES_SHOWN:
        terminal.say("", f"and {len(differences) - _DIFFERENCES_SHOWN:,} more; --json lists them")
    if suggestion:
        terminal.say("", *str(suggestion).split("\n"))


def _named(entry: LmCacheEntry) -> str:
    age = units.duration(time.time() - entry.created_at.timestamp())
    role = f", {entry.role}" if entry.role else ""
    names = terminal.fit(f"{entry.provider} {entry.model}{role}", terminal.width() - _BESIDE_NAMES)
    return f"{entry.key[:8]}  {names.rstrip()}, {age} ago"
