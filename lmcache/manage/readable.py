"""An entry's conversation and answer for people to read, whichever API it was made for."""

from collections.abc import Iterator
from typing import Any

from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.cache.keys.record import DIGESTS_ONLY, api_of_record, fields_of, is_http
from lmcache.lm.value import to_data
from lmcache.wire.apis import apis_at
from lmcache.wire.bodies import CHARSET_HEADER
from lmcache.wire.conversation import Part, Piece, Turn, as_result, image, other, text_at, turn
from lmcache.wire.fields import Json, as_objects, as_text


def conversation(entry: LmCacheEntry) -> list[Turn]:
    """What the model was told. Empty if the request's text was not kept."""
    if entry.request is None or DIGESTS_ONLY in entry.request:
        return []
    if api := api_of_record(entry.request):
        return list(api.conversation(entry.request["body"]))
    if is_http(entry.request):  # A call that `cache_paths` names.
        return [turn("user", [Piece("text", dict(entry.request), "body")])]
    messages = as_objects(entry.request.get("messages"))
    return [turn(message.get("role"), _neutral_pieces(message)) for message in messages]


def answers(entry: LmCacheEntry) -> list[Turn]:
    """What the model said: a turn for each choice. A reply that cannot be read is shown whole."""
    response = entry.response
    if not isinstance(response, HttpResponse):
        return [turn("assistant", _neutral_pieces(to_data(response.assistant)))]
    # Where the request was not kept, the API is told by the endpoint alone.
    known = entry.request and api_of_record(entry.request)
    apis = (
        [known]
        if known
        else apis_at("POST", entry.fingerprint) or apis_at("GET", entry.fingerprint)
    )
    whole = Part("text", response.body)
    if CHARSET_HEADER in response.headers:
        kind = response.headers.get("content-type", "binary")
        whole = Part("other", "", f"{kind}, {len(response.body):,} bytes")
    readings = (api.answers(response.body) for api in apis)
    return next(filter(None, readings), [Turn("assistant", [whole])])


def options(entry: LmCacheEntry) -> dict[str, Any]:
    """The rest of the request, beside its model and its conversation, by each field's path."""
    if entry.request is None or DIGESTS_ONLY in entry.request:
        return {}
    api = api_of_record(entry.request)
    told = (api.turns_field, *api.system_fields) if api else ("messages",)
    usual = {"method": "POST", "url": entry.fingerprint, "sample": 0}
    rest: dict[str, Any] = {}
    fields = fields_of(entry.request) if api else {}
    for name, item in {**entry.request, **fields}.items():
        if name in ("model", "continuation", "body", *told) or usual.get(name, ...) == item:
            continue
        if isinstance(item, dict):
            rest |= {f"{name}.{field}": each for field, each in item.items()}
        else:
            rest[name] = item
    return rest


def prompt(entry: LmCacheEntry) -> str:
    """The last thing that the model was told, as text."""
    return next(map(text_of, reversed(conversation(entry))), "")


def answer(entry: LmCacheEntry) -> str:
    """What the model said, as text."""
    turns = answers(entry)
    if isinstance(entry.response, HttpResponse):  # Its reasoning shows only if it is all there is.
        spoken = [Turn(role, [p for p in parts if p.kind != "reasoning"]) for role, parts in turns]
        turns = spoken if any(each.parts for each in spoken) else turns
    return "\n\n".join(filter(None, map(text_of, turns)))


def text_of(turn: Turn) -> str:
    return "\n".join(filter(None, map(_part_text, turn.parts)))


def _part_text(part: Part) -> str:
    if part.kind == "reasoning":
        return f"[reasoning] {part.text}"
    if part.kind == "image":
        return f"[image {part.name}]" if part.name else "[image]"
    if part.kind == "other":
        return f"[{part.name}]"
    return f"{part.name}({part.text or '{}'})" if part.name else part.text


def _neutral_pieces(message: Json) -> Iterator[Piece]:
    """Of a `Message` or a `ToolResult`, as data."""
    yield from text_at("text", message, "content")
    for part in as_objects(message.get("content")):
        kind = part.get("type")
        if kind in ("text", "reasoning"):
            yield from text_at(kind, part, "text")
        elif kind == "tool_call":
            name, call_id = as_text(part.get("name")), as_text(part.get("id"))
            yield Piece("tool_call", part, "arguments", name, call_id=call_id)
        elif kind == "tool_result":
            yield from as_result(_neutral_pieces(part), part.get("call_id"), part.get("is_error"))
        elif kind == "image":
            yield image("", part.get("media_type"), part.get("data"))
        else:
            yield other(kind, part.get("media_type"), part.get("name"))
