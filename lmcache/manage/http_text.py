"""What a stored HTTP response says, for people to read."""

import json
from collections.abc import Iterator
from contextlib import suppress

from lmcache.cache.entry import HttpResponse
from lmcache.providers.wire import BadReply, Json, as_object, as_objects, as_text, read_json
from lmcache.wire.sse import SseDecoder

_Piece = tuple[str, str]  # Which choice it belongs to, and text to add to it.
# Marks where a tool call begins, since a stream does not say where its arguments end.
_CALL = "\0call\0"


def answer_text(response: HttpResponse) -> str:
    """The answer's text and tool calls, from JSON or events of any API. Else the body itself."""
    choices: dict[str, list[str]] = {}
    for document in _documents(response.body):
        for choice, text in _pieces(document):
            choices.setdefault(choice, []).append(text)
    texts = (_with_calls_closed("".join(pieces)) for pieces in choices.values())
    return "\n\n".join(filter(None, texts)) or response.body


def _with_calls_closed(text: str) -> str:
    said, *calls = text.split(_CALL)
    return "\n".join(filter(None, [said, *(f"{call})" for call in calls)]))


def _documents(body: str) -> Iterator[Json]:
    texts = [body]
    if not body.lstrip().startswith("{"):
        events = SseDecoder().feed(body.encode(errors="replace") + b"\n\n")
        texts = [data for _, data in events]
    for text in texts:
        with suppress(BadReply):
            yield read_json(text)


def _pieces(document: Json) -> Iterator[_Piece]:
    for choice in as_objects(document.get("choices")):
        message = as_object(choice.get("message") or choice.get("delta"))
        yield str(choice.get("index")), _chat_text(message)
    for candidate in as_objects(document.get("candidates")):
        for part in as_objects(as_object(candidate.get("content")).get("parts")):
            call = as_object(part.get("functionCall"))
            text = "" if part.get("thought") else as_text(part.get("text"))
            yield str(candidate.get("index") or 0), _call(call, "args") if call else text
    if vectors := as_objects(document.get("data")):
        yield "", f"[{len(vectors):,} embedding{'s' * (len(vectors) != 1)}]"

    kind = document.get("type")
    if kind in ("response.completed", "response.incomplete"):
        document = as_object(document.get("response"))
    for item in as_objects(document.get("output")) + as_objects(document.get("content")):
        yield "", _item_text(item)
    if kind == "content_block_start":
        block = as_object(document.get("content_block"))
        yield "", _item_text(block | {"input": block.get("input") or ""})
    elif kind == "content_block_delta":
        delta = as_object(document.get("delta"))
        yield "", as_text(delta.get("text") or delta.get("partial_json"))


def _chat_text(message: Json) -> str:
    calls = [
        as_object(call.get("function") or call.get("custom"))
        for call in as_objects(message.get("tool_calls"))
    ]
    said = _item_text({"content": message.get("content"), "refusal": message.get("refusal")})
    return said + "".join(_call(call, "arguments") for call in calls)


def _item_text(item: Json) -> str:
    if item.get("type") == "reasoning":
        return ""
    if item.get("name"):
        return _call(item, "arguments")
    said = as_text(item.get("text") or item.get("refusal") or item.get("content"))
    return said + "".join(
        as_text(part.get("text") or part.get("refusal")) for part in as_objects(item.get("content"))
    )


def _call(call: Json, arguments_field: str) -> str:
    """A call, or in a stream the next piece of one, which has no name."""
    arguments = call.get(arguments_field, call.get("input")) or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    name = as_text(call.get("name"))
    return f"{_CALL}{name}({arguments}" if name else arguments
