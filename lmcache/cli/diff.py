"""`lmcache diff`."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any

import typer

from lmcache import manage
from lmcache.cache.explain.diff import Change
from lmcache.cache.explain.diff_text import describe
from lmcache.cli import terminal
from lmcache.cli.collecting import collecting_rarely
from lmcache.cli.options import JsonOption, StoreOption
from lmcache.cli.runs import RUN_HELP, opened_for_runs, started, summary_data
from lmcache.cli.table import table
from lmcache.runs import wording
from lmcache.runs.compare.wording import (
    call_counts,
    common_verdicts,
    headline,
    other_reasons,
    verdicts_first,
)
from lmcache.runs.folder import find_run
from lmcache.runs.wording import count_of

_CAUSES_SHOWN = 4
_ANSWERS_SHOWN = 15
_TEXTS_SHOWN = 4
_LABELS_SHOWN = 3
_MARGIN = " " * 7


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=RUN_HELP)] = "last~1",
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Another run.")] = "last",
    show_all: Annotated[
        bool, typer.Option("--all", help="Read and list every change, however many there are.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what changed between two runs, why, and what each cost."""
    old, new = find_run(before), find_run(after)
    with opened_for_runs(store, old, new) as cache, collecting_rarely():
        found = asyncio.run(manage.diff(old, new, store=cache, read_all=show_all))
    if as_json:
        print(terminal.to_json(_as_data(found)))
        return
    terminal.say(headline(found))
    terminal.say(*_section("Why", _why(found, None if show_all else _CAUSES_SHOWN)))
    terminal.say(*_section("Cost", _costs(found)), "")
    terminal.say(*_section("Runs", _runs(found)), *_section("Calls", _counts(found)))
    if found.changed_answers:
        terminal.say("", *_answers(found.changed_answers, None if show_all else _ANSWERS_SHOWN))


def _section(heading: str, lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield (_MARGIN if number else f"{heading}:".ljust(len(_MARGIN))) + line


def _why(found: manage.RunDiff, most: int | None) -> Iterator[str]:
    """A change that only follows from changed answers comes after the reason for those."""
    shown = found.causes[:most]
    yield from _causes([cause for cause in shown if not cause.follows])
    yield from other_reasons(found, most)
    yield from _causes([cause for cause in shown if cause.follows])
    if rest := found.causes[len(shown) :]:
        calls = count_of(sum(len(cause.pairs) for cause in rest), "call")
        yield f"{calls} with {count_of(len(rest), 'other cause')}; --all lists them"


def _causes(causes: list[manage.Cause]) -> Iterator[str]:
    for cause in causes:
        yield str(cause)
        if example := cause.example:
            label = cause.pairs[0].label
            is_one_of_many = len(cause.pairs) > 1 and "`" not in cause.what
            if is_one_of_many:
                yield f"  for example{f' in {label},' if label else ''} at {example.path}"
            if example.before:
                yield f"  - {example.before}"
                yield f"  + {example.after}{f' ({example.note})' if example.note else ''}"
        if cause.suggestion:
            yield from (f"  {line}" for line in cause.suggestion.split("\n"))


def _costs(found: manage.RunDiff) -> Iterator[str]:
    for side, run in (("before", found.before), ("after", found.after)):
        totals = run.totals
        live = totals.spent.llm_calls
        paid = f"{wording.spent(totals)} for {count_of(live, 'live call')}" if live else "nothing"
        saved = f"; {count_of(totals.hits, 'hit')} saved {wording.saved(totals)}"
        yield f"{side:<8}{paid}{saved if totals.hits else ''}"
    sides = found.before.totals, found.after.totals
    if any(each.unpriced_calls or each.unpriced_hits for each in sides):
        yield "(some calls have no known price)"


def _runs(found: manage.RunDiff) -> Iterator[str]:
    for side, run in (("before", found.before), ("after", found.after)):
        facts = [run.id[:8], started(run), run.commit and f"commit {run.commit[:7]}"]
        facts += [run.replay_of and "a replay", None if run.ended else run.state]
        masked = ", ".join((*run.masks, *run.ignore_fields))
        facts += [f"{run.left_out:,} calls not recorded" if run.left_out else None]
        yield f"{side:<8}{terminal.fit(run.name, 60).rstrip()} ({', '.join(filter(None, facts))})"
        if masked:
            yield f"{'':<8}with the masks {masked}"


def _counts(found: manage.RunDiff) -> Iterator[str]:
    yield call_counts(found)
    for what, calls in (("added", found.added), ("dropped", found.dropped)):
        if calls:
            yield f"{len(calls):,} {what}: {_described(calls)}"


def _described(calls: Sequence[manage.RecordedCall]) -> str:
    roles = Counter(call.role or call.model for call in calls)
    labels = list(dict.fromkeys(call.label for call in calls if call.label))
    said = _first_few([f"{count:,} {role}" for role, count in roles.most_common()])
    return f"{said}, for {_first_few(labels)}" if labels else said


def _first_few(names: list[str]) -> str:
    more = f" and {len(names) - _LABELS_SHOWN:,} more" if len(names) > _LABELS_SHOWN else ""
    return ", ".join(terminal.fit(name, 30).rstrip() for name in names[:_LABELS_SHOWN]) + more


def _answers(changed: Sequence[manage.CallPair], most: int | None) -> Iterator[str]:
    ranked, common = verdicts_first(changed), common_verdicts(changed)
    yield "Changed answers:"
    yield from (f"  {line}" for line in common)
    if common:
        yield ""
    rows = [list(alike) for _, alike in groupby(ranked, _what_a_row_says)]
    brief = sum(bool(pair.verdicts) for pair, *_ in rows)
    shown = rows[: most and min(most, brief + _TEXTS_SHOWN)]
    names = [(p.label or f"call {p.after.number}", p.after.role or "") for p, *_ in shown]
    for name, alike in zip(table(names, 2, 0, terminal.width() // 3), shown, strict=True):
        first, *later = _change(alike[0])
        first += f" ({len(alike):,} times)" * (len(alike) > 1)
        room = terminal.width() - terminal.cells(name) - 4
        yield f"  {name}  {terminal.fit(first, room)}"
        for line in later:
            yield f"  {' ' * terminal.cells(name)}  {terminal.fit(line, room)}"
    if more := len(ranked) - sum(map(len, shown)):
        wording_only = ", with other text" * (0 < brief <= len(shown))
        yield f"  and {more:,} more{wording_only}; --all lists them"
    if all(pair.label is None for pair in changed):
        yield "To see what each call is about, put it in lmcache.scope(label=...), or give it"
        yield "the header x-lmcache-label."


def _what_a_row_says(pair: manage.CallPair) -> object:
    is_named = pair.verdicts and pair.label is not None
    return (pair.label, pair.after.role, *map(str, pair.verdicts)) if is_named else id(pair)


def _change(pair: manage.CallPair) -> list[str]:
    if pair.verdicts:
        return [", ".join(map(str, pair.verdicts))]
    if pair.texts is None:
        return ["(the answers were not read, or are no longer stored)"]
    shown = describe(Change((), *pair.texts))
    return [f"- {shown.before}", f"+ {shown.after}"]


def _as_data(found: manage.RunDiff) -> dict[str, Any]:
    return vars(found) | {
        "before": summary_data(found.before),
        "after": summary_data(found.after),
        "added": [_call_data(call) for call in found.added],
        "dropped": [_call_data(call) for call in found.dropped],
        "causes": [
            {name: value for name, value in vars(cause).items() if name != "pairs"}
            | {"calls": len(cause.pairs)}
            for cause in found.causes
        ],
        "changed_answers": [_pair_data(pair) for pair in found.changed_answers],
    }


def _call_data(call: manage.RecordedCall) -> dict[str, Any]:
    return {"number": call.number, "key": call.key, "role": call.role, "label": call.label}


def _pair_data(pair: manage.CallPair) -> dict[str, Any]:
    old, new = pair.texts or (None, None)
    return {
        "label": pair.label,
        "role": pair.after.role,
        "kind": pair.kind,
        "before": {"number": pair.before.number, "key": pair.before.key, "text": old},
        "after": {"number": pair.after.number, "key": pair.after.key, "text": new},
        "verdicts": pair.verdicts,
    }
