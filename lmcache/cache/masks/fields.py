"""Fields of an HTTP body that are left out of its key."""

import re
from typing import Any

from lmcache.wire.apis import APIS
from lmcache.wire.fields import Json

IGNORED_BY_DEFAULT = "prompt_cache_key"  # It picks a server. Some clients make one up each run.

_NAME = r"[^\s.\[\]*,]+"
_PATH = rf"(?:{_NAME}(?:\[(?:\*|[0-9]{{1,9}})\])*\.)*{_NAME}"
_EVERY_ITEM = -1


class FieldPath:
    """The way to a field, such as `metadata.user_id` or `messages[*].name`."""

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and re.fullmatch(_PATH, name)):
            raise ValueError(
                f"{name!r} is not the path of a field; give names joined by dots, with [0] or [*] "
                'after that of a list, such as "metadata.user_id" or "messages[*].name"'
            )
        if name in ("model", "stream") or any(name == api.turns_field for api in APIS):
            raise ValueError(
                f"the field {name!r} cannot be ignored: no answer to one request would fit another"
            )
        self.name = name
        self.steps: tuple[str | int, ...] = tuple(
            field or (_EVERY_ITEM if index == "*" else int(index))
            for index, field in re.findall(rf"\[(.+?)\]|({_NAME})", name)
        )

    def removed_from(self, body: Json) -> Json:
        """`body` itself, if it has no such field. An object that is left empty goes too."""
        result: Json = _without(body, self.steps)
        return result


def _without(node: Any, steps: tuple[str | int, ...]) -> Any:
    step, rest = steps[0], steps[1:]
    if isinstance(step, int):
        if not isinstance(node, list):
            return node
        items = [
            _without(item, rest) if step in (_EVERY_ITEM, place) else item
            for place, item in enumerate(node)
        ]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items
    if not isinstance(node, dict) or step not in node:
        return node
    inner = _without(node[step], rest) if rest else {}
    if inner is node[step]:
        return node
    if inner == {}:
        return {name: item for name, item in node.items() if name != step}
    return node | {step: inner}
