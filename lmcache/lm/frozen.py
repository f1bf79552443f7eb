"""JSON values that cannot be changed, yet compare and serialise as plain dicts and lists."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

from pydantic import PlainValidator

# Nothing real is this deep: a value that gets here contains itself.
_CYCLE_DEPTH = 10_000


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("this value is immutable; change a copy, such as dict(value) or list(value)")


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


EMPTY = FrozenDict()
_PLAIN = frozenset({str, int, bool, type(None)})
_SEQUENCES, _JSON_CONTAINERS = (list, tuple), (dict, list)
_CONTAINERS = (dict, list, tuple, Mapping)  # The last is slow to ask.
_Trail = tuple[Any, "_Trail"] | None


def freeze(value: object, *, finite: bool = False) -> FrozenDict:
    """A deep, immutable copy of a JSON object. Anything that is not JSON is an error."""
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a mapping, got {type(value).__name__}")
    root = FrozenDict(value)
    # A loop, not recursion: however deep a paid answer is, it must reach its caller.
    pending: list[tuple[Any, _Trail, int]] = [(root, None, 0)]
    while pending:
        node, trail, depth = pending.pop()
        if depth > _CYCLE_DEPTH:
            raise ValueError("the value contains itself; pass plain JSON")
        is_object = type(node) is FrozenDict
        for name, item in node.items() if is_object else enumerate(node):
            if is_object and not isinstance(name, str):
                raise ValueError(f"the name at {_path((name, trail))} is not text; use str names")
            if type(item) in _PLAIN:
                continue
            if isinstance(item, _CONTAINERS):
                item = FrozenList(item) if isinstance(item, _SEQUENCES) else FrozenDict(item)
                pending.append((item, (name, trail), depth + 1))
            else:
                item = _scalar(item, (name, trail), finite)
            (dict if is_object else list).__setitem__(node, name, item)
    return root


def _scalar(item: object, trail: _Trail, finite: bool) -> object:
    # Subclasses (enums, NumPy floats) become the plain value that a provider would be sent.
    if isinstance(item, str):
        return str.__str__(item)
    if isinstance(item, int):
        return int(item)
    if isinstance(item, float):
        if finite and not math.isfinite(item):
            raise ValueError(f"{_path(trail)} is {item}; use a finite number")
        return float(item)
    raise ValueError(
        f"{_path(trail)} is a {type(item).__name__}, which is not JSON; "
        "use text, numbers, booleans, None, lists and dicts"
    )


def _path(trail: _Trail) -> str:
    steps = []
    while trail:
        name, trail = trail
        steps.append(f"[{name!r}]")
    return "".join(reversed(steps))


def nests_deeper(value: object, limit: int) -> bool:
    """Whether containers lie more than `limit` deep inside a JSON value."""
    level = [value]
    for _ in range(limit + 1):
        level = [
            item
            for node in level
            if isinstance(node, _JSON_CONTAINERS)
            for item in (node.values() if isinstance(node, dict) else node)
            if isinstance(item, _JSON_CONTAINERS)
        ]
        if not level:
            return False
    return True


JsonObject = Annotated[Mapping[str, Any], PlainValidator(lambda value: freeze(value))]
FiniteJsonObject = Annotated[
    Mapping[str, Any], PlainValidator(lambda value: freeze(value, finite=True))
]
