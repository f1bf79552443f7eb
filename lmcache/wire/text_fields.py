"""Which strings of a request are text, as opposed to a name for something that a server holds.

A model's name has a date in it, and an image's URL may have a uuid, yet each decides the answer.
So text is known by its field, and a field that is missing here can only cost a hit.
"""

from collections.abc import Callable
from typing import Any

from lmcache.wire.fields import Json
from lmcache.wire.marks import InOrder
from lmcache.wire.signed import has_signature, is_reasoning, is_signed, names_reasoning

Change = Callable[[str], str]

# Each holds text, or a list of texts.
_TEXT = frozenset(
    {"content", "text", "input", "prompt", "suffix", "query", "documents", "message", "refusal"}
    | {"system", "instructions", "preamble", "stop", "stop_sequences", "stopSequences"}
    | {"arguments", "output", "stdout", "stderr", "code", "tool_plan", "inputText"}
    | {"reasoning", "reasoning_content", "thinking"}
    | {"name", "description", "title", "filename", "user", "safety_identifier"}
)
# Every string inside one of these is text.
_DATA = frozenset({"metadata", "properties", "$defs", "action", "operation"})
_NEVER_TEXT = ("opaque", "computer_screenshot")


def map_texts(request: Json, change: Change) -> Any:
    """A copy of a canonical request with each text changed, in the order in which keys read them.

    What is signed or encrypted is left as it is, and so is the reasoning in the same turn.
    """
    return _in_object(request, change, None)


def _in_object(node: Json, change: Change, turn: Json | None) -> Json:
    if len(node) == 2 and type(text := node.get("content")) is str and "role" in node:
        return node | {"content": change(text)}  # As below. Nearly every message comes this way.
    if is_signed(node) or node.get("type") in _NEVER_TEXT:
        return node
    if turn and is_reasoning(node) and has_signature(turn):
        return node
    copy = dict(node)
    for name in sorted(node):
        item = node[name]
        if type(item) is str and name not in _TEXT:
            continue
        if not (turn and names_reasoning(name) and has_signature(turn)):
            copy[name] = _in_field(name, item, change, turn)
    return copy


def _in_field(name: str, item: Any, change: Change, turn: Json | None) -> Any:
    if isinstance(item, str):
        return change(item) if name in _TEXT else item
    if isinstance(item, InOrder):
        return InOrder(_in_data(item.value, change, in_order=True))
    if name in _DATA:
        return _in_data(item, change, in_order=False)
    if isinstance(item, dict):
        return _in_object(item, change, turn)
    if isinstance(item, list):
        return [
            _in_object(each, change, turn or each)
            if isinstance(each, dict)
            else _in_field(name, each, change, turn)
            for each in item
        ]
    return item


def _in_data(node: Any, change: Change, in_order: bool) -> Any:
    if isinstance(node, str):
        return change(node)
    if isinstance(node, list):
        return [_in_data(item, change, in_order) for item in node]
    if not isinstance(node, dict) or node.get("type") == "computer_screenshot":
        return node
    if in_order:  # Its names are read as text too, as in a mapping from paths to sizes.
        return {change(name): _in_data(item, change, in_order) for name, item in node.items()}
    return node | {name: _in_data(node[name], change, in_order) for name in sorted(node)}
