"""OpenAI's Embeddings API."""

from lmcache.lm.response import TokenUsage
from lmcache.wire.apis.openai_shared import inputs_in, openai_usage
from lmcache.wire.apis.vectors import VectorApi, has_vectors
from lmcache.wire.batches.layout import Layout
from lmcache.wire.fields import Json, as_objects
from lmcache.wire.reader import Reader


class EmbeddingsReader(Reader):
    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage, has_output=False)

    def _read_reply(self, reply: Json) -> None:
        self._note(reply.get("model"), reply.get("usage"))
        self.is_finished = has_vectors(_vectors(reply))


class Embeddings(VectorApi):
    provider = "openai"
    endings = ("/embeddings",)
    reader = EmbeddingsReader
    turns_field = "input"
    batch_layout = Layout(
        inputs=("input",),
        options=frozenset(
            {"model", "encoding_format", "dimensions", "user"}
            # Those of Voyage, Mistral, Jina, NVIDIA, vLLM and OpenRouter.
            | {"input_type", "truncation", "output_dimension", "output_dtype", "task", "truncate"}
            | {"normalized", "embedding_type", "truncate_prompt_tokens", "provider"}
        ),
        vectors=("data",),
        counts=("usage.",),
        takes_one_bare=True,
    )

    def is_call(self, body: Json) -> bool:
        return "input" in body

    def inputs(self, body: Json) -> list[object]:
        return inputs_in(body["input"])

    def vectors(self, reply: Json) -> list[object]:
        return _vectors(reply)


def _vectors(reply: Json) -> list[object]:
    return [each.get("embedding") for each in as_objects(reply.get("data"))]
