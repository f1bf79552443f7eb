"""OpenAI's Responses API."""

from collections.abc import Iterator
from itertools import chain
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest, Names
from lmcache.wire.apis.openai_shared import openai_usage, prewarm
from lmcache.wire.conversation import Kind, Piece, Turn, as_result, image, other, text_at, turn
from lmcache.wire.fields import (
    Json,
    as_count,
    as_object,
    as_objects,
    as_text,
    error_message,
    first_set,
    read_object,
)
from lmcache.wire.marks import InOrder, by_position, in_list, marked, tool_result
from lmcache.wire.reader import Reader
from lmcache.wire.usage import Share, total_of

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ENDED = ("completed", "complete", "incomplete")
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
# The events that end in ".delta" and ".done", with the field in which the second has the whole.
_TEXT_EVENTS: dict[str, tuple[Kind, str]] = {
    "response.output_text": ("text", "text"),
    "response.refusal": ("text", "refusal"),
    "response.reasoning_text": ("reasoning", "text"),
    "response.reasoning_summary_text": ("reasoning", "text"),
    "response.function_call_arguments": ("tool_call", "arguments"),
    "response.custom_tool_call_input": ("tool_call", "input"),
    "response.mcp_call_arguments": ("tool_call", "arguments"),
}


class ResponsesReader(Reader):
    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._image_usage: Json = {}
        self._image_model = _DEFAULT_IMAGE_MODEL

    def usage(self) -> TokenUsage:
        return total_of(self.shares())

    def shares(self) -> list[Share]:
        """The image tool runs a model of its own, whose tokens are not in `usage`."""
        shares = [Share(self.model, openai_usage(self.raw_usage), self.raw_usage)]
        if (drawn := openai_usage(self._image_usage)) != TokenUsage():
            shares.append(Share(self._image_model, drawn, self._image_usage))
        return shares

    def _read_reply(self, reply: Json) -> None:
        self._read_response(reply)
        status, output = reply.get("status"), reply.get("output")
        has_ended = status in _ENDED if status else bool(output)
        self.is_finished = has_ended and isinstance(output, list)

    def _read_event(self, event: Json) -> None:
        self._read_response(as_object(event.get("response")))
        if event.get("type") in LAST_EVENTS:
            self.is_finished = self.has_finish_reason = self._judge(event["type"])

    def _read_response(self, response: Json) -> None:
        self._note(response.get("model"), response.get("usage"), response.get("service_tier"))
        self._note_tools(response)
        if response.get("error"):
            self.fail(error_message(response["error"]))
        self._judge(response.get("status"))
        self._judge(as_object(response.get("incomplete_details")).get("reason"))

    def _note_tools(self, response: Json) -> None:
        stated = as_object(response.get("tool_usage"))
        self._image_usage = as_object(stated.get("image_gen")) or self._image_usage
        for tool in as_objects(response.get("tools")):
            if tool.get("type") == "image_generation":
                self._image_model = as_text(tool.get("model")) or _DEFAULT_IMAGE_MODEL
        if output := as_objects(response.get("output")):
            calls = [item for item in output if item.get("status") != "failed"]
            searches = as_count(as_object(stated.get("web_search")).get("num_requests"))
            self.tool_uses = {
                "web_searches": searches or sum(map(_is_billed_search, calls)),
                "storage_searches": sum(item.get("type") == "file_search_call" for item in calls),
            }


def _is_billed_search(item: Json) -> bool:
    """Opening a page, or looking within one, is free."""
    action = as_object(item.get("action")).get("type", "search")
    return item.get("type") == "web_search_call" and action == "search"


class Responses(Api):
    provider = "openai"
    endings: ClassVar[Names] = ("/responses",)
    reader: ClassVar[type[Reader]] = ResponsesReader
    turns_field = "input"
    system_fields = ("instructions",)
    limit_fields = ("max_output_tokens",)
    signed_fields = frozenset({"encrypted_content", "signature"})
    finish_fields: ClassVar[Names] = ("status", "reason")
    echo_fields = ("tools", "instructions", "metadata", "prompt")
    echoed_ids = ("prompt_cache_key", "safety_identifier", "user")

    def is_call(self, body: Json) -> bool:
        return "model" in body or "input" in body or "prompt" in body

    def keyed(self, body: Json) -> Json:
        items = as_objects(body.get("input"))
        position = by_position(item.get("call_id") for item in items if not _is_result(item))

        def item(each: Json) -> Json:
            return marked(each, call_id=position, arguments=InOrder, output=tool_result)

        return marked(super().keyed(body), input=in_list(item))

    def continues(self, body: Json) -> str | None:
        return as_text(body.get("previous_response_id"))

    def handle_in(self, body: str) -> str | None:
        events = (frame.data for frame in self.framing().feed(body.encode(errors="replace")))
        for text in chain([body], events):  # A stream names it in its first event.
            if document := read_object(text):
                return as_text(as_object(document.get("response", document)).get("id"))
        return None

    def server_state(self, body: Json) -> str | None:
        if (prompt := as_object(body.get("prompt"))) and not prompt.get("version"):
            return "prompt with no version"
        for tool in as_objects(body.get("tools")):
            environment = as_object(tool.get("environment"))
            if isinstance(tool.get("container"), str) or environment.get("container_id"):
                return "container"
            if tool.get("vector_store_ids"):
                return "file search"
        return first_set(body, "conversation", "background") or prewarm(body)

    def uncountable(self, request: ApiRequest) -> str | None:
        if request.body.get("background"):
            return "a call that runs in the background; leave background out"
        return None

    def conversation(self, body: Json) -> Iterator[Turn]:
        if body.get("instructions"):
            yield turn("system", _content(body, "instructions"))
        if isinstance(body.get("input"), str):
            yield turn("user", text_at("text", body, "input"))
        for item in as_objects(body.get("input")):
            role = item.get("role") or ("tool" if _is_result(item) else "assistant")
            yield turn(role, list(_item(item)) or _without_text(item))

    def pieces(self, document: Json) -> Iterator[Piece]:
        event = as_text(document.get("type"))
        subject, _, stage = event.rpartition(".")
        output = as_objects(as_object(document.get("response", document)).get("output"))
        for number, item in enumerate(output):
            for at, piece in enumerate(_item(item)):
                yield piece._replace(place=(number, at), copy=event)
        found: Iterator[Piece] = iter(())
        if subject in _TEXT_EVENTS:
            kind, field = _TEXT_EVENTS[subject]
            found = text_at(kind, document, "delta" if stage == "delta" else field)
        elif stage == "done" and (item := as_object(document.get("item"))):
            found, stage = _item(item), "item"
        elif stage == "done":
            kind = "reasoning" if "summary_index" in document else "text"
            found, stage = text_at(kind, as_object(document.get("part")), "text", "refusal"), "part"
        item_id = as_text(document.get("item_id") or as_object(document.get("item")).get("id"))
        indexes = [as_count(document.get(f"{n}_index")) for n in ("output", "content", "summary")]
        for at, piece in enumerate(found):
            yield piece._replace(place=(item_id, *indexes, at), copy=stage)


class Compaction(Responses):
    endings = ("/responses/compact",)
    finish_fields = ()


def _is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def _item(item: Json) -> Iterator[Piece]:
    kind, call_id = item.get("type", "message"), as_text(item.get("call_id"))
    if kind == "message":
        yield from _content(item, "content")
    elif kind == "reasoning":
        for part in as_objects(item.get("summary")) + as_objects(item.get("content")):
            yield from text_at("reasoning", part, "text")
    elif _is_result(item):
        pieces = list(_content(item, "output"))
        if screenshot := as_object(item.get("output")).get("image_url"):
            pieces.append(image(screenshot))
        is_empty = item.get("output") in ("", [])
        yield from as_result(pieces or ([] if is_empty else [other(kind)]), call_id)
    elif name := as_text(item.get("name")):
        field = "input" if "input" in item else "arguments"
        yield Piece("tool_call", item, field, name, call_id=call_id)
    elif kind == "image_generation_call":
        yield image("", f"image/{item.get('output_format') or 'png'}", item.get("result"))
    elif given := first_set(item, "action", "arguments"):  # Of a built-in tool, such as the shell.
        yield Piece("tool_call", item, given, as_text(kind), call_id=call_id)
    else:
        yield other(kind)


def _without_text(item: Json) -> list[Piece]:
    return [other("encrypted reasoning")] if item.get("type") == "reasoning" else []


def _content(holder: Json, field: str) -> Iterator[Piece]:
    yield from text_at("text", holder, field)
    for part in as_objects(holder.get(field)):
        if "text" in part or "refusal" in part:
            yield from text_at("text", part, "text", "refusal")
        elif part.get("image_url"):
            yield image(part["image_url"])
        else:
            yield other(part.get("type"), part.get("filename"))
