"""OpenAI's Embeddings API."""

from collections.abc import Iterator

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api
from lmcache.wire.apis.openai_shared import openai_usage
from lmcache.wire.conversation import Piece, Turn, other, turn
from lmcache.wire.fields import Json, as_objects
from lmcache.wire.reader import Reader


class EmbeddingsReader(Reader):
    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage, has_output=False)

    def _read_reply(self, reply: Json) -> None:
        self._note(reply.get("model"), reply.get("usage"))
        vectors = as_objects(reply.get("data"))
        self.is_finished = bool(vectors) and all(each.get("embedding") for each in vectors)


class Embeddings(Api):
    provider = "openai"
    endings = ("/embeddings",)
    reader = EmbeddingsReader
    turns_field = "input"
    can_be_masked = False

    def is_call(self, body: Json) -> bool:
        return "input" in body

    def temperature(self, body: Json) -> float:
        return 0  # Its repeats are not samples.

    def conversation(self, body: Json) -> Iterator[Turn]:
        given = body["input"]
        is_batch = isinstance(given, list) and not all(isinstance(each, int) for each in given)
        for each in given if is_batch else [given]:  # Text, or token ids.
            yield turn("user", [Piece("text", {"input": each}, "input")])

    def pieces(self, document: Json) -> Iterator[Piece]:
        if count := len(as_objects(document.get("data"))):
            yield other(f"{count:,} embedding{'s' * (count != 1)}")
