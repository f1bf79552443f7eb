"""An entry's conversation and answer as text for people, whichever API it was made for."""

import json
from typing import Any, NamedTuple

from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.cache.keys.record import DIGESTS_ONLY, fields_of, turns_field
from lmcache.lm.value import to_data
from lmcache.manage.http_text import answer_text

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_PROMPT_FIELDS = ("prompt", "input", "content", "contents")


class Turn(NamedTuple):
    role: str
    text: str


def conversation(entry: LmCacheEntry) -> list[Turn]:
    """Empty if the request's text was not kept."""
    if entry.request is None or DIGESTS_ONLY in entry.request:
        return []
    fields, turns = fields_of(entry.request), turns_field(entry.request)
    system = [Turn("system", _text(fields[name])) for name in _SYSTEM_FIELDS if fields.get(name)]
    if turns:
        return system + [Turn(_role(turn), _text(turn)) for turn in fields[turns]]
    return system + [Turn("user", _text(fields[name])) for name in _PROMPT_FIELDS if name in fields]


def options(entry: LmCacheEntry) -> dict[str, Any]:
    """The rest of the request, beside its model and its conversation, by each field's path."""
    if entry.request is None or DIGESTS_ONLY in entry.request:
        return {}
    shown = ("model", "messages", "continuation", "body", *_SYSTEM_FIELDS, *_PROMPT_FIELDS)
    usual = {"method": "POST", "url": entry.fingerprint, "sample": 0}
    rest: dict[str, Any] = {}
    for name, item in {**entry.request, **fields_of(entry.request)}.items():
        if name in shown or (name in usual and item == usual[name]):
            continue
        if isinstance(item, dict):
            rest |= {f"{name}.{field}": each for field, each in item.items()}
        else:
            rest[name] = item
    return rest


def prompt(entry: LmCacheEntry) -> str:
    """The last thing that the model was told."""
    return next((turn.text for turn in reversed(conversation(entry))), "")


def answer(entry: LmCacheEntry) -> str:
    if isinstance(entry.response, HttpResponse):
        return answer_text(entry.response)
    return _text(to_data(entry.response.assistant))


def _role(turn: object) -> str:
    if not isinstance(turn, dict):
        return "user"
    kind = str(turn.get("type", ""))
    unnamed = "tool" if kind.endswith("_output") else "assistant" if kind else "user"
    return str(turn.get("role", unnamed))


def _text(item: object) -> str:
    """Of a turn, a part or a list of them."""
    if isinstance(item, list):
        if all(isinstance(each, int) for each in item):  # Token ids.
            return json.dumps(item) if item else ""
        return "\n".join(filter(None, map(_text, item)))
    if not isinstance(item, dict):
        return "" if item is None else str(item)
    kind = item.get("type", "")
    if kind in ("reasoning", "thinking") or item.get("thought"):
        thought = _text([item.get(name) for name in ("text", "thinking", "summary", "content")])
        return f"[reasoning] {thought}".rstrip()
    for wrapper in ("function", "functionCall", "functionResponse"):
        if isinstance(item.get(wrapper), dict):
            item = item[wrapper]
    for name in ("arguments", "input", "args", "response"):
        if "name" in item and name in item:
            return f"{item['name']}({_json(item[name])})"
    if kind == "tool_call":
        return f"{item.get('name')}({{}})"
    inside = [name for name in ("text", "content", "parts", "output", "tool_calls") if name in item]
    if inside:
        return _text([item[name] for name in inside])
    named = [kind or next(iter(item), ""), item.get("media_type"), item.get("name")]
    return f"[{' '.join(str(each) for each in named if each)}]"


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
