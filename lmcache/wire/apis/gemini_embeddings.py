"""Google's embeddings: Gemini's two calls, and Vertex's `predict` on a text embedding model."""

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import ApiRequest
from lmcache.wire.apis.gemini import model_in
from lmcache.wire.apis.vectors import VectorApi, has_vectors
from lmcache.wire.batches.layout import Layout
from lmcache.wire.fields import Json, as_count, as_object, as_objects
from lmcache.wire.reader import Reader

_PREDICT = ":predict"


class GeminiEmbeddingsReader(Reader):
    def usage(self) -> TokenUsage:
        return TokenUsage(input_tokens=as_count(self.raw_usage.get("promptTokenCount")))

    def _read_reply(self, reply: Json) -> None:
        embeddings = _embeddings(reply)
        statistics = (as_object(each.get("statistics")) for each in embeddings)
        tokens = sum(as_count(each.get("token_count")) for each in statistics)
        self._note(None, reply.get("usageMetadata") or {"promptTokenCount": tokens})
        self.is_finished = has_vectors([each.get("values") for each in embeddings])


class GeminiEmbeddings(VectorApi):
    provider = "google"
    endings = (":embedContent", ":batchEmbedContents", _PREDICT)
    reader = GeminiEmbeddingsReader
    turns_field = "requests"
    system_fields = ("content", "instances")
    batch_layout = Layout(
        inputs=("requests", "instances"),
        options=frozenset({"model", "parameters"}),
        vectors=("embeddings", "predictions"),
        counts=("usageMetadata.", "metadata.billableCharacterCount"),
        takes_objects=True,
    )

    def is_at(self, method: str, path: str) -> bool:
        # Any model on Vertex is called by `predict`.
        is_embedding = not path.endswith(_PREDICT) or "embedding" in model_in(path)
        return super().is_at(method, path) and is_embedding

    def is_call(self, body: Json) -> bool:
        return any("content" in each for each in _requests(body))

    def model(self, request: ApiRequest) -> str:
        return model_in(request.path)

    def inputs(self, body: Json) -> list[object]:
        return [_text_or_all(each.get("content")) for each in _requests(body)]

    def vectors(self, reply: Json) -> list[object]:
        return [each.get("values") for each in _embeddings(reply)]


def _requests(body: Json) -> list[Json]:
    return as_objects(body.get("requests") or body.get("instances") or [body])


def _embeddings(reply: Json) -> list[Json]:
    predicted = [as_object(each.get("embeddings")) for each in as_objects(reply.get("predictions"))]
    return predicted or as_objects(reply.get("embeddings") or [reply.get("embedding")])


def _text_or_all(content: object) -> object:
    parts = as_objects(as_object(content).get("parts"))
    texts = [part["text"] if isinstance(part.get("text"), str) else "[file]" for part in parts]
    return "\n".join(texts) if texts else content
