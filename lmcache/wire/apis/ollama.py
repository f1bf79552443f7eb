"""Ollama's own API: chat, generate and embed."""

from collections.abc import Iterator

from blake3 import blake3

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.apis.chat import Chat, message_turns
from lmcache.wire.apis.openai_shared import inputs_in
from lmcache.wire.apis.vectors import VectorApi, has_vectors
from lmcache.wire.batches.layout import Layout
from lmcache.wire.conversation import Piece, Turn, bare_image, text_at, turn
from lmcache.wire.fields import Json, as_count, as_list, as_object, as_objects, as_text, read_object
from lmcache.wire.framing.ndjson import Ndjson
from lmcache.wire.marks import in_object, marked, with_sampling
from lmcache.wire.reader import Reader


class OllamaReader(Reader):
    def usage(self) -> TokenUsage:
        return TokenUsage(
            input_tokens=as_count(self.raw_usage.get("prompt_eval_count")),
            output_tokens=as_count(self.raw_usage.get("eval_count")),
        )

    def _read_reply(self, reply: Json) -> None:
        self._note_counts(reply)
        if reply.get("done") is True:
            self.is_finished = self.has_finish_reason = True
            if not (self._judge(reply.get("done_reason")) or self.usage().output_tokens):
                self.fail("the reply ended with no finish reason")

    def _note_counts(self, reply: Json) -> None:
        counts = {name: count for name, count in reply.items() if name.endswith("eval_count")}
        self._note(reply.get("model"), counts)


class OllamaEmbedReader(OllamaReader):
    def _read_reply(self, reply: Json) -> None:
        self._note_counts(reply)
        self.is_finished = has_vectors(_vectors(reply))


class _Generating(Api):
    provider = "ollama"
    reader = OllamaReader
    framing = Ndjson
    limit_fields = ("num_predict",)

    def options(self, body: Json) -> Json:
        return as_object(body.get("options"))

    def streams(self, request: ApiRequest) -> bool:
        return request.body.get("stream") is not False

    def keyed(self, body: Json) -> Json:
        # Unlike the others, it streams unless it is told not to.
        stream = {"stream": body.get("stream") is not False}
        return marked(body, options=in_object(with_sampling)) | stream

    def server_state(self, body: Json) -> str | None:
        return None if body.get(self.turns_field) else "loading or unloading a model"


class OllamaChat(_Generating):
    endings = ("/api/chat",)
    turns_field = "messages"

    def is_call(self, body: Json) -> bool:
        return "model" in body and isinstance(body.get("messages"), list)

    def keyed(self, body: Json) -> Json:
        return super().keyed(body) | {"messages": Chat().keyed(body)["messages"]}

    def conversation(self, body: Json) -> Iterator[Turn]:
        return message_turns(body, _message)

    def pieces(self, document: Json) -> Iterator[Piece]:
        return _message(as_object(document.get("message")))


class OllamaGenerate(_Generating):
    endings = ("/api/generate",)
    turns_field = "prompt"
    system_fields = ("system", "images")

    def is_call(self, body: Json) -> bool:
        return "model" in body

    def continues(self, body: Json) -> str | None:
        tokens = as_list(body.get("context"))
        return blake3(repr(tokens).encode(errors="replace")).hexdigest() if tokens else None

    def handle_in(self, body: str) -> str | None:
        return self.continues(
            read_object(body) or read_object(body.rstrip().rpartition("\n")[2]) or {}
        )

    def conversation(self, body: Json) -> Iterator[Turn]:
        if body.get("system"):
            yield turn("system", text_at("text", body, "system"))
        images = map(bare_image, as_list(body.get("images")))
        yield turn("user", [*text_at("text", body, "prompt"), *images])

    def pieces(self, document: Json) -> Iterator[Piece]:
        yield from text_at("reasoning", document, "thinking")
        yield from text_at("text", document, "response")
        if document.get("image"):
            yield bare_image(document["image"])


class OllamaEmbed(VectorApi):
    provider = "ollama"
    endings = ("/api/embed", "/api/embeddings")  # The second is older, and takes one `prompt`.
    reader = OllamaEmbedReader
    turns_field = "input"
    system_fields = ("prompt",)
    batch_layout = Layout(
        inputs=("input",),
        options=frozenset({"model", "truncate", "dimensions", "options", "keep_alive"}),
        vectors=("embeddings",),
        counts=("prompt_eval_count",),
        takes_one_bare=True,
    )

    def is_call(self, body: Json) -> bool:
        return "model" in body

    def server_state(self, body: Json) -> str | None:
        return None if body.get("input") or body.get("prompt") else "loading or unloading a model"

    def inputs(self, body: Json) -> list[object]:
        return inputs_in(body.get("input", body.get("prompt")))

    def vectors(self, reply: Json) -> list[object]:
        return _vectors(reply)


def _vectors(reply: Json) -> list[object]:
    return [reply["embedding"]] if "embedding" in reply else as_list(reply.get("embeddings"))


def _message(message: Json) -> Iterator[Piece]:
    yield from text_at("reasoning", message, "thinking")
    yield from text_at("text", message, "content")
    yield from map(bare_image, as_list(message.get("images")))
    for call in as_objects(message.get("tool_calls")):  # Each comes whole, even in a stream.
        function = as_object(call.get("function"))
        name, call_id = as_text(function.get("name")), as_text(call.get("id"))
        yield Piece("tool_call", function, "arguments", name, object(), call_id=call_id)
