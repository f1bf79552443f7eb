"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, Names
from lmcache.wire.conversation import Piece, Turn, as_result, image, other, text_at, turn
from lmcache.wire.fields import Json, as_count, as_object, as_objects, as_text, first_set
from lmcache.wire.marks import InOrder, by_position, in_list, marked, tool_result
from lmcache.wire.reader import Reader
from lmcache.wire.usage import Share, total_of

_NOT_IN_TOTALS = ("compaction", "advisor_message")


class MessagesReader(Reader):
    _has_spoken = _has_last_usage = False

    def usage(self) -> TokenUsage:
        total = total_of(self.shares())
        thinking = _tokens(self.raw_usage).reasoning_tokens  # No iteration tells it apart.
        return total.model_copy(update={"reasoning_tokens": max(thinking, total.reasoning_tokens)})

    def shares(self) -> list[Share]:
        """The totals leave out a compaction, an advisor and a model that a fallback replaced."""
        whole = Share(self.model, _tokens(self.raw_usage), self.raw_usage)
        steps = [
            Share(as_text(step.get("model")) or self.model, _tokens(step), step)
            for step in as_objects(self.raw_usage.get("iterations"))
        ]
        listed, stated = total_of(steps), whole.usage
        is_whole = (
            listed.input_tokens >= stated.input_tokens
            and listed.output_tokens >= stated.output_tokens
        )
        if steps and is_whole:
            return steps
        return [whole, *(step for step in steps if step.raw_usage.get("type") in _NOT_IN_TOTALS)]

    def _read_reply(self, reply: Json) -> None:
        self._read_message(reply)
        content = reply.get("content")
        has_ended = self.has_finish_reason or bool(content)
        has_content = isinstance(content, list | str) and reply.get("role") != "user"
        self.is_finished = has_ended and has_content

    def _read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._read_message(message := as_object(event.get("message")))
            self._has_spoken |= bool(message.get("content"))
        elif kind in ("content_block_start", "content_block_delta"):
            self._has_spoken = True
        elif kind in ("message_delta", "message_stop"):
            self._read_message(event | as_object(event.get("delta")))
            self._has_last_usage |= bool(as_object(event.get("usage")).get("output_tokens"))
        if kind == "message_stop":
            self.is_finished = True
            if not (self.has_finish_reason or (self._has_spoken and self._has_last_usage)):
                self.fail("the stream ended with no finish reason")

    def _read_message(self, message: Json) -> None:
        # Each count is a total so far, and a later event may leave it out or give it as 0.
        given = as_object(message.get("usage"))
        counts = given | self.raw_usage | {name: count for name, count in given.items() if count}
        self._note(message.get("model"), counts, counts.get("service_tier"))
        if searches := as_object(counts.get("server_tool_use")).get("web_search_requests"):
            self.tool_uses = {"web_searches": as_count(searches)}
        self.has_finish_reason |= self._judge(message.get("stop_reason"))


def _tokens(usage: Json) -> TokenUsage:
    read = as_count(usage.get("cache_read_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens"))
    details = as_object(usage.get("output_tokens_details"))
    return TokenUsage(
        input_tokens=as_count(usage.get("input_tokens")) + read + written,
        output_tokens=as_count(usage.get("output_tokens")),
        cached_input_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=as_count(details.get("thinking_tokens")),
    )


class Messages(Api):
    provider = "anthropic"
    endings: ClassVar[Names] = ("/messages",)
    reader: ClassVar[type[Reader]] = MessagesReader
    turns_field = "messages"
    system_fields = ("system",)
    limit_fields = ("max_tokens",)
    signed_fields = frozenset({"signature", "encrypted_content", "encrypted_index"})
    finish_fields: ClassVar[Names] = ("stop_reason",)

    def is_call(self, body: Json) -> bool:
        return "model" in body and isinstance(body.get("messages"), list)

    def keyed(self, body: Json) -> Json:
        position = by_position(
            block.get("id")
            for message in as_objects(body["messages"])
            for block in as_objects(message.get("content"))
            if block.get("type") == "tool_use"
        )

        def block(each: Json) -> Json:
            if each.get("type") == "tool_use":
                return marked(each, id=position, input=InOrder)
            if each.get("type") == "tool_result":
                return marked(each, tool_use_id=position, content=tool_result)
            return marked(each, input=InOrder)  # The server's own tools keep their ids.

        blocks = in_list(block)
        return marked(
            super().keyed(body),
            messages=in_list(lambda message: marked(message, content=blocks)),
            tools=in_list(lambda tool: marked(tool, input_examples=InOrder)),
        )

    def server_state(self, body: Json) -> str | None:
        if body.get("max_tokens") == 0:
            return "prewarm"
        if body.get("resumption") and as_object(body["resumption"]).get("type") != "disabled":
            return "resumption"
        return first_set(body, "container", "thread")

    def conversation(self, body: Json) -> Iterator[Turn]:
        if body.get("system"):
            yield turn("system", _content(body, "system"))
        for message in as_objects(body["messages"]):
            yield turn(message.get("role"), _content(message, "content"))

    def pieces(self, document: Json) -> Iterator[Piece]:
        for number, piece in enumerate(_content(document, "content")):
            yield piece._replace(place=number)
        block, delta = as_object(document.get("content_block")), as_object(document.get("delta"))
        for piece in [
            *(_block(block) if block else ()),
            *text_at("text", delta, "text"),
            *text_at("reasoning", delta, "thinking"),
            *text_at("tool_call", delta, "partial_json"),
        ]:
            # A call opens with an empty input, which its deltas replace.
            holder = {} if piece.holder.get(piece.field) == {} else piece.holder
            yield piece._replace(holder=holder, place=as_count(document.get("index")))


def _content(holder: Json, field: str) -> Iterator[Piece]:
    yield from text_at("text", holder, field)
    for block in as_objects(holder.get(field)):
        yield from _block(block)


def _block(block: Json) -> Iterator[Piece]:
    kind, source = as_text(block.get("type")), as_object(block.get("source"))
    if kind == "text":
        yield from text_at("text", block, "text")
    elif kind == "thinking":
        yield from text_at("reasoning", block, "thinking")
    elif kind.endswith("tool_use"):
        name, call_id = as_text(block.get("name")), as_text(block.get("id"))
        yield Piece("tool_call", block, "input", name, call_id=call_id)
    elif kind == "tool_result":
        yield from as_result(
            _content(block, "content"), block.get("tool_use_id"), block.get("is_error")
        )
    elif kind.endswith("_tool_result"):  # Of one of the server's own tools.
        output = text_at("text", as_object(block.get("content")), "stdout", "stderr")
        pieces = [*_content(block, "content"), *output] or [other(kind)]
        yield from as_result(pieces, block.get("tool_use_id"), block.get("is_error"))
    elif kind == "image":
        yield image(source.get("url"), source.get("media_type"), source.get("data"))
    else:
        yield other(kind, source.get("media_type"), block.get("title"))
