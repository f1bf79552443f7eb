"""Google's Gemini API, at its own host and on Vertex. A request's names may be in snake case."""

from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import unquote

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest, Names
from lmcache.wire.conversation import Piece, Turn, image, other, text_at, turn
from lmcache.wire.fields import Json, as_count, as_object, as_objects, as_text, first_set
from lmcache.wire.marks import InOrder, by_position, in_list, in_object, marked, with_sampling
from lmcache.wire.reader import Reader

_STREAM = ":streamGenerateContent"
_CONFIG = ("generationConfig", "generation_config")
_CALL = ("functionCall", "function_call")
_RESULT = ("functionResponse", "function_response")
_DATA = ("inlineData", "inline_data", "fileData", "file_data")


class GeminiReader(Reader):
    has_last_event = False

    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._has_ended: dict[int, bool] = {}
        self._queries: set[str] = set()
        config = _object(request_body, *_CONFIG)
        self._asked_for = as_count(config.get("candidateCount") or config.get("candidate_count"))

    def usage(self) -> TokenUsage:
        def count(name: str) -> int:
            return as_count(self.raw_usage.get(f"{name}TokenCount"))

        read = count("prompt") + count("toolUsePrompt")
        return TokenUsage(
            input_tokens=read,
            output_tokens=max(count("candidates") + count("thoughts"), count("total") - read),
            cached_input_tokens=count("cachedContent"),
            reasoning_tokens=count("thoughts"),
        )

    def _read_reply(self, reply: Json) -> None:
        self._asked_for = 0  # A whole reply has all the candidates that it is going to have.
        self._read_event(reply)

    def _read_event(self, event: Json) -> None:
        usage = as_object(event.get("usageMetadata"))
        tier = usage.get("serviceTier") or usage.get("trafficType")
        self._note(event.get("modelVersion"), usage, tier)
        ended = self._has_ended
        for candidate in as_objects(event.get("candidates")):
            self._note_searches(as_object(candidate.get("groundingMetadata")))
            index, reason = as_count(candidate.get("index")), candidate.get("finishReason")
            has_reason = reason != "FINISH_REASON_UNSPECIFIED" and self._judge(reason)
            ended[index] = has_reason or ended.get(index, False)
        if ended:
            self.is_finished = all(ended.values()) and len(ended) >= self._asked_for
        elif as_object(event.get("promptFeedback")).get("blockReason"):
            self.is_finished = True  # A refusal is an answer.
        self.has_finish_reason = self.is_finished

    def _note_searches(self, grounding: Json) -> None:
        if isinstance(queries := grounding.get("webSearchQueries"), list):
            self._queries.update(filter(None, map(as_text, queries)))
            # Before Gemini 3, a grounded prompt is billed once, however many queries it ran.
            is_flat = "gemini-1." in (self.model or "") or "gemini-2." in (self.model or "")
            billed = min(len(self._queries), 1) if is_flat else len(self._queries)
            self.tool_uses = {"web_searches": billed}


class Gemini(Api):
    provider = "google"
    endings: ClassVar[Names] = (":generateContent", _STREAM)
    reader: ClassVar[type[Reader]] = GeminiReader
    turns_field = "contents"
    system_fields = ("systemInstruction", "system_instruction")
    limit_fields = ("maxOutputTokens", "max_output_tokens")
    signed_fields = frozenset({"thoughtSignature", "thought_signature"})
    finish_fields = ("finishReason",)

    def is_call(self, body: Json) -> bool:
        return "contents" in body

    def model(self, request: ApiRequest) -> str:
        return model_in(request.path)

    def options(self, body: Json) -> Json:
        return _object(body, *_CONFIG)

    def streams(self, request: ApiRequest) -> bool:
        return request.path.endswith(_STREAM) or super().streams(request)

    def keyed(self, body: Json) -> Json:
        position = by_position(
            call.get("id")
            for content in as_objects(body.get("contents"))
            for part in as_objects(content.get("parts"))
            for call in as_objects([part.get(name) for name in _CALL])
        )
        tool = in_object(lambda each: marked(each, id=position, args=InOrder, response=InOrder))
        of_tools = dict.fromkeys(_CALL + _RESULT, tool)
        parts = in_list(lambda part: marked(part, **of_tools))
        return marked(
            super().keyed(body),
            contents=in_list(lambda content: marked(content, parts=parts)),
            **dict.fromkeys(_CONFIG, in_object(with_sampling)),
        )

    def server_state(self, body: Json) -> str | None:
        # A continuation token is none: it names one answer so far, and is keyed like any field.
        for tool in _objects(body.get("tools")):
            if first_set(tool, "fileSearch", "file_search"):
                return "file search"
            if tool.get("retrieval"):  # Vertex's RAG store or search, or the user's own index.
                return "retrieval"
        names = ("previousInteractionId", "previous_interaction_id")
        return first_set(body | self.options(body), *names)

    def bypass(self, request: ApiRequest) -> str | None:
        is_array = self._streams_an_array(request)
        return super().bypass(request) or ("stream without alt=sse" if is_array else None)

    def uncountable(self, request: ApiRequest) -> str | None:
        if self._streams_an_array(request):
            return "a Gemini stream that is not events; add alt=sse to its URL"
        return None

    def _streams_an_array(self, request: ApiRequest) -> bool:
        return self.streams(request) and ("alt", "sse") not in request.query

    def conversation(self, body: Json) -> Iterator[Turn]:
        if system := _object(body, *self.system_fields):
            yield turn("system", _content(system))
        for content in _objects(body["contents"]):
            role = content.get("role")
            yield turn("assistant" if role == "model" else role, _content(content))

    def pieces(self, document: Json) -> Iterator[Piece]:
        for candidate in as_objects(document.get("candidates")):
            for piece in _content(as_object(candidate.get("content"))):
                yield piece._replace(choice=as_count(candidate.get("index")))


def model_in(path: str) -> str:
    """Of a path that ends `/{model}:{action}`."""
    return unquote(path.rpartition("/")[2].rpartition(":")[0])


def _object(fields: Json, *spellings: str) -> Json:
    return next(iter(as_objects([fields.get(name) for name in spellings])), {})


def _objects(value: object) -> list[Json]:
    """The API takes one object in place of a list of them."""
    return [value] if isinstance(value, dict) else as_objects(value)


def _content(content: Json) -> Iterator[Piece]:
    for part in _objects(content.get("parts")):
        data = _object(part, *_DATA)
        media_type = as_text(data.get("mimeType") or data.get("mime_type"))
        if "text" in part:
            yield from text_at("reasoning" if part.get("thought") else "text", part, "text")
        elif call := _object(part, *_CALL):  # It comes whole, even in a stream.
            name, call_id = as_text(call.get("name")), as_text(call.get("id"))
            yield Piece("tool_call", call, "args", name, place=object(), call_id=call_id)
        elif result := _object(part, *_RESULT):
            name, call_id = as_text(result.get("name")), as_text(result.get("id"))
            yield Piece("tool_result", result, "response", name, call_id=call_id)
        elif media_type.startswith("image/"):
            yield image(data.get("fileUri") or data.get("file_uri"), media_type, data.get("data"))
        else:
            yield other(media_type or next(iter(part), ""))
