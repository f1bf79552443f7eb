"""Cohere's chat, in both its versions, its embeddings, and the reranking that others copy."""

from collections.abc import Iterator

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api
from lmcache.wire.apis.chat import Chat, message_pieces, message_turns
from lmcache.wire.apis.openai_shared import openai_usage
from lmcache.wire.apis.vectors import VectorApi, has_vectors
from lmcache.wire.batches.layout import Layout
from lmcache.wire.conversation import Piece, Turn, counted, text_at, turn
from lmcache.wire.fields import (
    Json,
    as_count,
    as_list,
    as_object,
    as_objects,
    as_text,
    error_message,
    first_set,
)
from lmcache.wire.framing.ndjson import Ndjson
from lmcache.wire.marks import InOrder, in_list, marked
from lmcache.wire.reader import Reader

_ROLES = {"CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}
COHERE_BATCHES = Layout(
    inputs=("texts",),
    options=frozenset(
        {"model", "input_type", "embedding_types", "output_dimension"}
        | {"truncate", "max_tokens", "priority"}
    ),
    vectors=("embeddings",),
    echoes=("texts",),
    counts=("meta.billed_units.", "meta.tokens."),
    count_header="x-amzn-bedrock-input-token-count",
)


class _Billed(Reader):
    """Counts the tokens that Cohere bills, which leave out its own prompt."""

    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage)

    def _note_bill(self, reply: Json) -> None:
        counts = as_object(reply.get("usage") or reply.get("meta"))
        self._note(None, counts.get("billed_units") or counts.get("tokens") or reply.get("usage"))


class CohereChatReader(_Billed):
    has_last_event = False  # `[DONE]` may follow.

    def _read_reply(self, reply: Json) -> None:
        self._note_bill(reply)
        if reply.get("error"):  # A stream's, inside its last event.
            self.fail(error_message(reply))
        self.is_finished = self.has_finish_reason = self._judge(reply.get("finish_reason"))

    def _read_event(self, event: Json) -> None:
        if event.get("type") == "message-end":
            self._read_reply(as_object(event.get("delta")))
        elif event.get("event_type") == "stream-end":
            self._read_reply(as_object(event.get("response")) | event)


class CohereChat(Api):
    provider = "cohere"
    endings = ("/v2/chat",)
    reader = CohereChatReader
    turns_field = "messages"
    limit_fields = ("max_tokens",)

    def is_call(self, body: Json) -> bool:
        return "model" in body and isinstance(body.get("messages"), list)

    def keyed(self, body: Json) -> Json:
        # The model reads a document's fields as they are written, in a tool's result too.
        documents = in_list(lambda part: marked(part, document=InOrder))
        messages = in_list(lambda message: marked(message, content=documents))
        return marked(Chat().keyed(body), messages=messages, documents=InOrder)

    def conversation(self, body: Json) -> Iterator[Turn]:
        return message_turns(body, _message)

    def pieces(self, document: Json) -> Iterator[Piece]:
        yield from _message(as_object(document.get("message")))
        delta = as_object(as_object(document.get("delta")).get("message"))
        # An event has one object where a whole message has a list.
        content, call = as_object(delta.get("content")), delta.get("tool_calls")
        yield from text_at("reasoning", delta, "tool_plan")
        yield from text_at("reasoning", content, "thinking")
        yield from text_at("text", content, "text")
        for piece in message_pieces({"tool_calls": [call]}):
            yield piece._replace(place=as_count(document.get("index")))


def _message(message: Json) -> Iterator[Piece]:
    yield from text_at("reasoning", message, "tool_plan")
    parts = as_objects(message.get("content"))
    if parts and all("document" in part for part in parts):
        yield from (Piece("text", as_object(part["document"]), "data") for part in parts)
    else:
        yield from message_pieces(message)


class CohereChatV1(Api):
    provider = "cohere"
    endings = ("/v1/chat",)
    reader = CohereChatReader
    framing = Ndjson
    turns_field = "chat_history"
    system_fields = ("preamble", "message")
    limit_fields = ("max_tokens",)

    def is_call(self, body: Json) -> bool:
        return isinstance(body.get("message"), str)

    def keyed(self, body: Json) -> Json:
        history = in_list(lambda each: marked(each, tool_calls=InOrder, tool_results=InOrder))
        keyed = super().keyed(body)
        return marked(keyed, chat_history=history, documents=InOrder, tool_results=InOrder)

    def server_state(self, body: Json) -> str | None:
        return first_set(body, "conversation_id", "connectors")

    def conversation(self, body: Json) -> Iterator[Turn]:
        if body.get("preamble"):
            yield turn("system", text_at("text", body, "preamble"))
        for each in [*as_objects(body.get("chat_history")), body]:
            yield turn(_ROLES.get(as_text(each.get("role")).upper()), _v1_message(each, "message"))

    def pieces(self, document: Json) -> Iterator[Piece]:
        if document.get("event_type") == "text-generation":
            yield from text_at("text", document, "text")
        elif "finish_reason" in document:  # A whole reply, or a stream's last event, which has one.
            for piece in _v1_message(as_object(document.get("response", document)), "text"):
                yield piece._replace(copy="whole")


def _v1_message(message: Json, field: str) -> Iterator[Piece]:
    yield from text_at("text", message, field)
    for call in as_objects(message.get("tool_calls")):
        yield Piece("tool_call", call, "parameters", as_text(call.get("name")), object())
    for result in as_objects(message.get("tool_results")):
        yield Piece("tool_result", result, "outputs")


class CohereEmbedReader(_Billed):
    def _read_reply(self, reply: Json) -> None:
        self._note_bill(reply)
        self.is_finished = has_vectors(_vectors(reply))


class CohereEmbed(VectorApi):
    provider = "cohere"
    endings = ("/v1/embed", "/v2/embed")
    reader = CohereEmbedReader
    turns_field = "texts"
    batch_layout = COHERE_BATCHES

    def is_call(self, body: Json) -> bool:
        return first_set(body, "texts", "images", "inputs") is not None

    def inputs(self, body: Json) -> list[object]:
        return as_list(body.get("texts"))

    def vectors(self, reply: Json) -> list[object]:
        return _vectors(reply)


def _vectors(reply: Json) -> list[object]:
    """They may come in several encodings, each under its name."""
    found = reply.get("embeddings")
    return as_list(next(filter(None, found.values()), None) if isinstance(found, dict) else found)


class RerankReader(_Billed):
    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage, has_output=False)

    def _read_reply(self, reply: Json) -> None:
        self._note_bill(reply)
        self.is_finished = bool(_ranked(reply))


class Rerank(Api):
    """Jina, Voyage, vLLM and llama.cpp speak it too."""

    provider = "cohere"
    endings = ("/rerank",)
    reader = RerankReader
    turns_field = "documents"
    system_fields = ("query",)
    can_be_masked = False

    def is_call(self, body: Json) -> bool:
        return "query" in body and isinstance(body.get("documents"), list)

    def temperature(self, body: Json) -> float:
        return 0

    def keyed(self, body: Json) -> Json:
        return body | {"documents": [InOrder(each) for each in body["documents"]]}

    def conversation(self, body: Json) -> Iterator[Turn]:
        for each in body["documents"]:
            yield turn("document", [Piece("text", {"document": each}, "document")])
        yield turn("user", [Piece("text", body, "query")])

    def pieces(self, document: Json) -> Iterator[Piece]:
        return counted(len(_ranked(document)), "ranked document")


def _ranked(reply: Json) -> list[Json]:
    return as_objects(reply.get("results") or reply.get("data"))
