"""Amazon Bedrock's Converse API."""

from collections.abc import Iterator

from lmcache.lm.response import TokenUsage
from lmcache.wire.apis.bedrock_shared import Bedrock, bedrock_usage
from lmcache.wire.conversation import Piece, Turn, as_result, image, other, text_at, turn
from lmcache.wire.fields import Json, as_count, as_object, as_objects, as_text
from lmcache.wire.marks import InOrder, by_position, in_list, in_object, marked, with_sampling
from lmcache.wire.reader import Reader


class ConverseReader(Reader):
    def usage(self) -> TokenUsage:
        return bedrock_usage(self.raw_usage)

    def _read_reply(self, reply: Json) -> None:
        self._read_event(reply)
        message = as_object(reply.get("output")).get("message")
        self.is_finished = self.has_finish_reason and isinstance(message, dict)

    def _read_event(self, event: Json) -> None:
        routed_to = as_object(as_object(event.get("trace")).get("promptRouter"))
        tier = as_object(event.get("serviceTier")).get("type")
        self._note(routed_to.get("invokedModelId"), event.get("usage"), tier)
        self.has_finish_reason |= self._judge(event.get("stopReason"))
        self.is_finished = self.has_finish_reason and bool(self.raw_usage)


class Converse(Bedrock):
    endings = ("/converse", "/converse-stream")
    reader = ConverseReader
    turns_field = "messages"
    system_fields = ("system",)
    limit_fields = ("maxTokens",)
    signed_fields = frozenset({"signature", "redactedContent"})

    def is_call(self, body: Json) -> bool:
        return True  # Even `messages` is left out where a stored prompt is called.

    def options(self, body: Json) -> Json:
        return as_object(body.get("inferenceConfig"))

    def keyed(self, body: Json) -> Json:
        position = by_position(
            as_object(block.get("toolUse")).get("toolUseId")
            for message in as_objects(body.get("messages"))
            for block in as_objects(message.get("content"))
        )
        result = in_list(lambda block: marked(block, json=InOrder))
        tool = in_object(
            lambda each: marked(each, toolUseId=position, input=InOrder, content=result)
        )
        blocks = in_list(lambda block: marked(block, toolUse=tool, toolResult=tool))
        return marked(
            body,
            messages=in_list(lambda message: marked(message, content=blocks)),
            inferenceConfig=in_object(with_sampling),
        )

    def conversation(self, body: Json) -> Iterator[Turn]:
        if body.get("system"):
            yield turn("system", _content(body, "system"))
        for message in as_objects(body.get("messages")):
            yield turn(message.get("role"), _content(message, "content"))

    def pieces(self, document: Json) -> Iterator[Piece]:
        message = as_object(as_object(document.get("output")).get("message"))
        for number, piece in enumerate(_content(message, "content")):
            yield piece._replace(place=number)
        block = as_object(document.get("delta") or document.get("start"))
        if not block.keys().isdisjoint(("text", "reasoningContent", "toolUse")):
            for piece in _block(block):
                yield piece._replace(place=as_count(document.get("contentBlockIndex")))


def _content(holder: Json, field: str) -> Iterator[Piece]:
    yield from text_at("text", holder, field)
    for block in as_objects(holder.get(field)):
        yield from _block(block)


def _block(block: Json) -> Iterator[Piece]:
    """Of a whole block, or of a stream's start or delta of one. Its one field names its kind."""
    kind = "text" if "text" in block else next(iter(block), "")
    inner = as_object(block.get(kind))
    if kind == "text":
        yield from text_at("text", block, "text")
    elif kind == "json":
        yield Piece("text", block, "json")
    elif kind == "reasoningContent":
        yield from text_at("reasoning", as_object(inner.get("reasoningText", inner)), "text")
    elif kind == "toolUse":
        name, call_id = as_text(inner.get("name")), as_text(inner.get("toolUseId"))
        yield Piece("tool_call", inner, "input", name, call_id=call_id)
    elif kind == "toolResult":
        has_failed = inner.get("status") == "error"
        yield from as_result(_content(inner, "content"), inner.get("toolUseId"), has_failed)
    elif kind == "citationsContent":
        yield from _content(inner, "content")
    elif kind == "image":
        data = as_object(inner.get("source")).get("bytes")
        yield image("", f"image/{inner.get('format')}", data)
    elif kind != "cachePoint":
        yield other(kind, inner.get("name"))
