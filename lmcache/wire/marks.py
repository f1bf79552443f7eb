"""Marks on a request's JSON, where its spelling does not count in the key or its order does.

None of this can change: see specs/http.md. A field that has no mark is keyed as it is.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lmcache.wire.fields import Json

Marker = Callable[[Any], object]

_SAMPLING = frozenset(
    {"temperature", "top_p", "frequency_penalty", "presence_penalty"}
    | {"topP", "frequencyPenalty", "presencePenalty"}
)


@dataclass(slots=True)
class InOrder:
    """JSON that a model reads as written, so that the order of all its mappings counts."""

    value: object


class CallPosition(int):
    """Stands for a tool-call id, by the position of the call that defines it."""


class Rounded(bytes):
    """A sampling option's digits, to nine decimals. No JSON value can be bytes."""


def rounded(number: Any) -> object:
    is_small = type(number) in (int, float) and abs(number) < 2**53
    return Rounded(f"{number:z.9f}".encode()) if is_small else number


def with_sampling(fields: Json) -> Json:
    return fields | {name: rounded(fields[name]) for name in _SAMPLING.intersection(fields)}


def call_positions(defined: Iterable[str]) -> dict[str, CallPosition]:
    """Of the tool-call ids that a request defines, in order, those that count by position."""
    ids = list(defined)
    uses = Counter(ids)
    return {name: CallPosition(place) for place, name in enumerate(ids) if uses[name] == 1}


def by_position(defined: Iterable[object]) -> Marker:
    positions = call_positions(name for name in defined if isinstance(name, str))
    return lambda name: positions.get(name, name) if isinstance(name, str) else name


def tool_result(value: object) -> object:
    """A tool's result is read as written, unless it is a list of the API's own typed parts."""
    if isinstance(value, list) and all(isinstance(p, dict) and "type" in p for p in value):
        return value
    return InOrder(value)


def marked(fields: Json, /, **markers: Marker) -> Json:
    """`fields`, with each of the named ones that it has passed through its marker."""
    changed = {name: mark(fields[name]) for name, mark in markers.items() if name in fields}
    return fields | changed if changed else fields


def unmarked(value: Any) -> Any:
    """Plain JSON again, in which what the marks made equal is still equal."""
    if isinstance(value, dict):
        return {name: unmarked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [unmarked(item) for item in value]
    if isinstance(value, CallPosition):
        return f"(call {value + 1})"
    if isinstance(value, Rounded):
        return float(value)
    return value.value if isinstance(value, InOrder) else value


def in_object(mark: Callable[[Json], Json]) -> Marker:
    return lambda item: mark(item) if isinstance(item, dict) else item


def in_list(mark: Callable[[Json], Json]) -> Marker:
    def over(items: object) -> object:
        if not isinstance(items, list):
            return items
        return [mark(item) if isinstance(item, dict) else item for item in items]

    return over
