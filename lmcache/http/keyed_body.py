"""A request's JSON as its key reads it. None of this can change: see specs/http.md.

Each function marks the few places where spelling does not count, or where order does, and leaves
all else as it is: a field that it has never heard of is keyed like any other.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lmcache.cache.keys.encoding import CallPosition, InOrder
from lmcache.cache.keys.key import call_positions
from lmcache.providers.wire import Json, as_objects

_SAMPLING = frozenset(
    {"temperature", "top_p", "frequency_penalty", "presence_penalty"}
    | {"topP", "frequencyPenalty", "presencePenalty"}
)
GEMINI_CONFIG = ("generationConfig", "generation_config")
_GEMINI_CALL = ("functionCall", "function_call")
_GEMINI_RESULT = ("functionResponse", "function_response")


def plain_body(body: Json) -> Json:
    keyed = _with_sampling(body)
    if keyed.get("stream") is False:
        del keyed["stream"]
    return keyed


def chat_body(body: Json) -> Json:
    messages = body["messages"]
    with_tools = [m for m in as_objects(messages) if "tool_calls" in m or m.get("role") == "tool"]
    if not with_tools:
        return plain_body(body)
    positions = _positions(
        call.get("id") for message in with_tools for call in as_objects(message.get("tool_calls"))
    )

    function = _one(lambda each: _changed(each, arguments=InOrder))
    calls = _each(lambda each: _changed(each, id=positions, function=function))

    def message(each: Json) -> Json:
        if each.get("role") == "tool":
            return _changed(each, tool_call_id=positions, content=_result)
        return _changed(each, tool_calls=calls)

    return _changed(plain_body(body), messages=_each(message))


def responses_body(body: Json) -> Json:
    def is_call(item: Json) -> bool:
        return not str(item.get("type")).endswith("_output")

    items = as_objects(body.get("input"))
    positions = _positions(item.get("call_id") for item in items if is_call(item))

    def item(each: Json) -> Json:
        return _changed(each, call_id=positions, arguments=InOrder, output=_result)

    return _changed(plain_body(body), input=_each(item))


def messages_body(body: Json) -> Json:
    positions = _positions(
        block.get("id")
        for message in as_objects(body["messages"])
        for block in as_objects(message.get("content"))
        if block.get("type") == "tool_use"
    )

    def block(each: Json) -> Json:
        if each.get("type") == "tool_use":
            return _changed(each, id=positions, input=InOrder)
        if each.get("type") == "tool_result":
            return _changed(each, tool_use_id=positions, content=_result)
        return _changed(each, input=InOrder)  # The server's own tools keep their ids.

    blocks = _each(block)
    return _changed(
        plain_body(body),
        messages=_each(lambda message: _changed(message, content=blocks)),
        tools=_each(lambda tool: _changed(tool, input_examples=InOrder)),
    )


def gemini_body(body: Json) -> Json:
    positions = _positions(
        call.get("id")
        for content in as_objects(body.get("contents"))
        for part in as_objects(content.get("parts"))
        for call in as_objects([part.get(name) for name in _GEMINI_CALL])
    )

    def call_or_result(each: Json) -> Json:
        return _changed(each, id=positions, args=InOrder, response=InOrder)

    of_tools = dict.fromkeys(_GEMINI_CALL + _GEMINI_RESULT, _one(call_or_result))
    parts = _each(lambda part: _changed(part, **of_tools))
    return _changed(
        plain_body(body),
        contents=_each(lambda content: _changed(content, parts=parts)),
        **dict.fromkeys(GEMINI_CONFIG, _one(_with_sampling)),
    )


def _with_sampling(fields: Json) -> Json:
    keyed = fields.copy()
    for name in _SAMPLING.intersection(fields):
        number = fields[name]
        if type(number) in (int, float) and abs(number) < 2**53:
            keyed[name] = f"{number:z.9f}".encode()  # As bytes, which no JSON value can be.
    return keyed


def _result(value: object) -> object:
    """A tool's result is read as written, unless it is a list of the API's own typed parts."""
    if isinstance(value, list) and all(isinstance(p, dict) and "type" in p for p in value):
        return value
    return InOrder(value)


def _positions(defined: Iterable[object]) -> Callable[[object], object]:
    positions: Mapping[str, CallPosition] = call_positions(i for i in defined if isinstance(i, str))
    return lambda each: positions.get(each, each) if isinstance(each, str) else each


def _changed(fields: Json, /, **changes: Callable[[Any], object]) -> Json:
    """`fields`, with each of the named ones that it has passed through its function."""
    changed = {name: change(fields[name]) for name, change in changes.items() if name in fields}
    return fields | changed if changed else fields


def _one(change: Callable[[Json], Json]) -> Callable[[object], object]:
    return lambda item: change(item) if isinstance(item, dict) else item


def _each(change: Callable[[Json], Json]) -> Callable[[object], object]:
    def over(items: object) -> object:
        if not isinstance(items, list):
            return items
        return [change(item) if isinstance(item, dict) else item for item in items]

    return over
