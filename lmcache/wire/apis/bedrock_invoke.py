"""Amazon Bedrock's InvokeModel, which takes and gives each model's own JSON.

Whatever the model, Bedrock adds the token counts: as headers, or to a stream's last event.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, Names
from lmcache.wire.apis.bedrock_converse import Converse
from lmcache.wire.apis.bedrock_shared import Bedrock, bedrock_usage
from lmcache.wire.apis.chat import Chat
from lmcache.wire.apis.cohere import COHERE_BATCHES
from lmcache.wire.apis.messages import Messages, MessagesReader
from lmcache.wire.apis.vectors import VectorApi, has_vectors
from lmcache.wire.conversation import Piece, Turn, bare_image, counted, text_at, turn
from lmcache.wire.fields import Json, as_list, as_object, as_objects
from lmcache.wire.marks import in_object, marked, with_sampling
from lmcache.wire.reader import Reader

_ENDINGS = ("/invoke", "/invoke-with-response-stream")
_METRICS = "amazon-bedrock-invocationMetrics"
_TIER = "x-amzn-bedrock-service-tier"
# Converse's name for each count, by its name in a stream's metrics and in a header.
_COUNTS = {
    "inputTokens": ("inputTokenCount", "input"),
    "outputTokens": ("outputTokenCount", "output"),
    "cacheReadInputTokens": ("cacheReadInputTokenCount", "cache-read-input"),
    "cacheWriteInputTokens": ("cacheWriteInputTokenCount", "cache-write-input"),
}
# The names that Titan, Nova, Llama, Mistral, Cohere, AI21, Stability and OpenAI's models use.
_PROMPTS = ("prompt", "inputText", "message", "query")
_CHOICES = ("results", "outputs", "choices", "generations", "artifacts")
_TEXTS = ("outputText", "generation", "completion", "text")
_REASONS = ("stop_reason", "stopReason", "finish_reason", "finishReason", "completionReason")
_OPTIONS = ("textGenerationConfig", "inferenceConfig")
_NOVA_EVENTS = ("contentBlockStart", "contentBlockDelta", "messageStop")


class InvokeReader(Reader):
    has_last_event = False

    def read_head(self, model: str, headers: Mapping[str, str]) -> None:
        stated = {
            name: headers.get(f"x-amzn-bedrock-{header}-token-count", "")
            for name, (_, header) in _COUNTS.items()
        }
        counts = {name: int(text[:19]) for name, text in stated.items() if text.isdecimal()}
        self._note(None, counts, headers.get(_TIER))

    def usage(self) -> TokenUsage:
        return bedrock_usage(self.raw_usage)

    def _read_reply(self, reply: Json) -> None:
        self._read_event(reply)
        self.is_finished = bool(reply)  # Any model may answer, in a shape of its own.

    def _read_event(self, event: Json) -> None:
        for part in _parts(event):
            reasons = [*map(part.get, _REASONS), *as_list(part.get("finish_reasons"))]
            for reason in reasons:
                self._judge(reason)
        if metrics := as_object(event.get(_METRICS)):
            self.raw_usage = {name: metrics.get(count, 0) for name, (count, _) in _COUNTS.items()}
            self.is_finished = self.has_finish_reason = True


class InvokeEmbeddingsReader(InvokeReader):
    def _read_reply(self, reply: Json) -> None:
        self.is_finished = has_vectors(_vectors(reply))


class ClaudeOnBedrockReader(MessagesReader):
    _is_named_by_path = False

    def read_head(self, model: str, headers: Mapping[str, str]) -> None:
        # The path says whether it is the global or the dearer regional one, and the reply does not.
        self._is_named_by_path = "anthropic." in model
        self.service_tier = headers.get(_TIER)

    def _note(self, model: object, usage: object, service_tier: object = None) -> None:
        super()._note(None if self._is_named_by_path else model, usage, service_tier)


class ClaudeOnBedrock(Bedrock, Messages):
    endings = _ENDINGS
    reader = ClaudeOnBedrockReader
    finish_fields = ()

    def is_call(self, body: Json) -> bool:
        return "anthropic_version" in body and isinstance(body.get("messages"), list)


class EmbeddingsOnBedrock(Bedrock, VectorApi):
    endings = ("/invoke",)
    reader = InvokeEmbeddingsReader
    turns_field = "texts"
    system_fields = ("inputText",)
    batch_layout = COHERE_BATCHES  # The other makers' models take one input at a time.

    def is_at(self, method: str, path: str) -> bool:
        return super().is_at(method, path) and "embed" in path.partition(self.within)[2]

    def is_call(self, body: Json) -> bool:
        return True

    def inputs(self, body: Json) -> list[object]:
        of_nova = as_object(as_object(body.get("singleEmbeddingParams")).get("text")).get("value")
        return as_list(body.get("texts")) or [*filter(None, [body.get("inputText") or of_nova])]

    def vectors(self, reply: Json) -> list[object]:
        return _vectors(reply)


class Invoke(Bedrock):
    """Any other model."""

    endings: ClassVar[Names] = _ENDINGS
    reader: ClassVar[type[Reader]] = InvokeReader
    turns_field = "messages"
    system_fields = ("system", *_PROMPTS)
    limit_fields = (
        "max_tokens",
        "max_completion_tokens",
        "max_gen_len",
        "maxTokens",
        "maxTokenCount",
        "max_new_tokens",
    )

    def is_maskable(self, body: Json) -> bool:
        """Behind an ARN there may be a model that embeds or draws, and takes neither of these."""
        return self.can_be_masked and bool(self.max_output_tokens(body) or body.get("messages"))

    def is_call(self, body: Json) -> bool:
        return True

    def options(self, body: Json) -> Json:
        return next(iter(as_objects([*map(body.get, _OPTIONS)])), body)

    def keyed(self, body: Json) -> Json:
        if api := _speaker_of(body):
            body = body | {"messages": api.keyed(body)["messages"]}
        return marked(with_sampling(body), **dict.fromkeys(_OPTIONS, in_object(with_sampling)))

    def conversation(self, body: Json) -> Iterator[Turn]:
        if api := _speaker_of(body):
            yield from api.conversation(body)
        if prompts := [*text_at("text", body, *_PROMPTS)]:
            yield turn("user", prompts)

    def pieces(self, document: Json) -> Iterator[Piece]:
        yield from Chat().pieces(document)
        for number, part in enumerate(_parts(document)):
            yield from Converse().pieces(part)
            for piece in text_at("text", part, *_TEXTS):
                yield piece._replace(choice=max(number - 1, 0))
        yield from map(bare_image, as_list(document.get("images")))
        yield from counted(len(_vectors(document)), "embedding")


def _speaker_of(body: Json) -> Api | None:
    """The API in whose form the body has its messages, if it has any."""
    if not isinstance(body.get("messages"), list):
        return None
    blocks = [b for each in as_objects(body["messages"]) for b in as_objects(each.get("content"))]
    return Converse() if blocks and not any("type" in block for block in blocks) else Chat()


def _parts(document: Json) -> list[Json]:
    """The document, and then each choice or event that it holds."""
    choices = [each for name in _CHOICES for each in as_objects(document.get(name))]
    return [document, *choices, *as_objects([*map(document.get, _NOVA_EVENTS)])]


def _vectors(reply: Json) -> list[object]:
    found = reply.get("embeddings") or reply.get("embeddingsByType") or reply.get("embedding")
    vectors = as_list(next(iter(found.values()), None) if isinstance(found, dict) else found)
    return [vectors] if vectors and isinstance(vectors[0], int | float) else vectors
