"""OpenAI's Chat Completions API, as it and the servers that copy it speak it."""

from collections.abc import Callable, Iterator
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest, Names
from lmcache.wire.apis.openai_shared import openai_usage, prewarm, uncounted_stream
from lmcache.wire.conversation import Piece, Turn, as_result, image, other, text_at, turn
from lmcache.wire.fields import Json, as_count, as_object, as_objects, as_text, error_message
from lmcache.wire.marks import InOrder, by_position, in_list, in_object, marked, tool_result
from lmcache.wire.reader import Reader
from lmcache.wire.usage import Share

REASONING_FIELDS = ("reasoning_content", "reasoning")


class ChatReader(Reader):
    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._has_ended: dict[int, bool] = {}
        self._has_spoken: set[int] = set()
        self._by_model: list[Json] = []

    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage)

    def shares(self) -> list[Share]:
        """Groq's compound systems are billed as the models that they ran."""
        parts = [
            (as_text(each.get("model")), as_object(each.get("usage"))) for each in self._by_model
        ]
        shares = [Share(model, openai_usage(raw), raw) for model, raw in parts if raw]
        return shares or super().shares()

    def _read_reply(self, reply: Json) -> None:
        self._read_event(reply)
        choices = as_objects(reply.get("choices"))
        self.is_finished = bool(choices) and all(
            isinstance(message := self._message_of(choice, "message"), dict)
            and (as_text(choice.get("finish_reason")) or _speaks(message))
            for choice in choices
        )

    def _read_event(self, event: Json) -> None:
        groq = as_object(event.get("x_groq"))
        self._note(event.get("model"), _usage_in(event, groq), event.get("service_tier"))
        if breakdown := event.get("usage_breakdown") or groq.get("usage_breakdown"):
            self._by_model = as_objects(as_object(breakdown).get("models"))
        ended = self._has_ended
        for choice in as_objects(event.get("choices")):
            index = as_count(choice.get("index"))
            if choice.get("error"):
                self.fail(error_message(choice["error"]))
            self._judge(choice.get("native_finish_reason"))  # OpenRouter's word from upstream.
            ended[index] = self._judge(choice.get("finish_reason")) or ended.get(index, False)
            if index not in self._has_spoken and _speaks(
                as_object(self._message_of(choice, "delta"))
            ):
                self._has_spoken.add(index)
        self.has_finish_reason = all(ended.values()) and len(ended) >= self._choices_asked_for()

    def _choices_asked_for(self) -> int:
        return as_count(self.request_body.get("n")) or 1

    def _message_of(self, choice: Json, field: str) -> object:
        return choice.get(field)

    def _read_done(self) -> None:
        self.is_finished = True
        # Gateways send [DONE] after a broken stream too. Usage shows that the model had ended.
        unended = {index for index, has_ended in self._has_ended.items() if not has_ended}
        is_vouched_for = unended <= self._has_spoken and self.usage() != TokenUsage()
        if not self._has_ended or (unended and not is_vouched_for):
            self.fail("the stream ended with no finish reason")


def _usage_in(event: Json, groq: Json) -> object:
    """Where OpenAI puts it, else where Groq, Moonshot or llama.cpp ends a stream with it."""
    if usage := event.get("usage") or groq.get("usage"):
        return usage
    for choice in as_objects(event.get("choices")):
        if usage := choice.get("usage"):
            return usage
        if choice.get("finish_reason") and (timings := as_object(event.get("timings"))):
            cached = as_count(timings.get("cache_n"))
            return {
                "prompt_tokens": as_count(timings.get("prompt_n")) + cached,
                "completion_tokens": timings.get("predicted_n"),
                "cached_tokens": cached,
            }
    return None


def _speaks(message: Json) -> bool:
    return any(value for name, value in message.items() if name != "role")


class Chat(Api):
    provider = "openai"
    endings: ClassVar[Names] = ("/chat/completions",)
    reader = ChatReader
    turns_field = "messages"
    limit_fields = ("max_completion_tokens", "max_tokens")
    signed_fields = frozenset({"signature", "thought_signature", "encrypted_content"})
    finish_fields = ("finish_reason",)

    def is_call(self, body: Json) -> bool:
        return isinstance(body.get("messages"), list)

    def keyed(self, body: Json) -> Json:
        messages = as_objects(body["messages"])
        with_tools = [m for m in messages if "tool_calls" in m or m.get("role") == "tool"]
        if not with_tools:
            return super().keyed(body)
        position = by_position(
            call.get("id") for each in with_tools for call in as_objects(each.get("tool_calls"))
        )
        function = in_object(lambda each: marked(each, arguments=InOrder))
        calls = in_list(lambda each: marked(each, id=position, function=function))

        def message(each: Json) -> Json:
            if each.get("role") == "tool":
                return marked(each, tool_call_id=position, content=tool_result)
            return marked(each, tool_calls=calls)

        return marked(super().keyed(body), messages=in_list(message))

    def server_state(self, body: Json) -> str | None:
        return prewarm(body)

    def uncountable(self, request: ApiRequest) -> str | None:
        return uncounted_stream(request, "Chat Completions")

    def conversation(self, body: Json) -> Iterator[Turn]:
        return message_turns(body, message_pieces)

    def pieces(self, document: Json) -> Iterator[Piece]:
        for choice in as_objects(document.get("choices")):
            for piece in message_pieces(as_object(choice.get("delta") or choice.get("message"))):
                yield piece._replace(choice=as_count(choice.get("index")))


def message_turns(body: Json, pieces_of: Callable[[Json], Iterator[Piece]]) -> Iterator[Turn]:
    """A turn for each of the body's `messages`, in which a tool's result has the role "tool"."""
    for message in as_objects(body["messages"]):
        role, pieces = message.get("role"), pieces_of(message)
        if role == "tool":
            pieces = as_result(pieces, message.get("tool_call_id"))
        yield turn(role, pieces)


def message_pieces(message: Json) -> Iterator[Piece]:
    """Of a whole message, or of a stream's delta."""
    # Some servers give the same reasoning under both names.
    yield from list(text_at("reasoning", message, *REASONING_FIELDS))[:1]
    yield from text_at("text", message, "content")
    for part in as_objects(message.get("content")):
        if part.get("type") == "thinking":  # Mistral's holds parts of its own.
            yield from text_at("reasoning", part, "thinking")
            for thought in as_objects(part.get("thinking")):
                yield from text_at("reasoning", thought, "text")
        elif "text" in part or "refusal" in part:
            yield from text_at("text", part, "text", "refusal")
        elif source := part.get("image_url"):
            yield image(as_object(source).get("url", source))
        else:
            yield other(part.get("type"), as_object(part.get("file")).get("filename"))
    yield from text_at("text", message, "refusal")
    yield from text_at("text", as_object(message.get("audio")), "transcript")
    for number, call in enumerate(as_objects(message.get("tool_calls"))):
        function = as_object(call.get("function") or call.get("custom"))
        field = "input" if "input" in function else "arguments"
        place = as_count(call.get("index", number))
        name, call_id = as_text(function.get("name")), as_text(call.get("id"))
        yield Piece("tool_call", function, field, name, place, call_id=call_id)
