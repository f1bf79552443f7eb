"""The APIs whose calls are cached. To add one, write its module and give it a line here."""

from functools import lru_cache

from lmcache.wire.api import Api
from lmcache.wire.apis import (
    bedrock_converse,
    bedrock_invoke,
    chat,
    cohere,
    completions,
    embeddings,
    gemini,
    gemini_embeddings,
    messages,
    model_lists,
    ollama,
    responses,
    token_counts,
    vertex,
)
from lmcache.wire.fields import Json

# A new one goes last: a call belongs to the first that recognises it, and that decides its key.
APIS: tuple[Api, ...] = (
    chat.Chat(),
    responses.Responses(),
    embeddings.Embeddings(),
    messages.Messages(),
    gemini.Gemini(),
    completions.Completions(),
    responses.Compaction(),
    gemini_embeddings.GeminiEmbeddings(),
    vertex.ClaudeOnVertex(),
    vertex.MistralOnVertex(),
    bedrock_converse.Converse(),
    bedrock_invoke.ClaudeOnBedrock(),
    bedrock_invoke.EmbeddingsOnBedrock(),
    bedrock_invoke.Invoke(),
    ollama.OllamaChat(),
    ollama.OllamaGenerate(),
    ollama.OllamaEmbed(),
    cohere.CohereChat(),
    cohere.CohereChatV1(),
    cohere.CohereEmbed(),
    cohere.Rerank(),
    token_counts.MessagesCount(),
    token_counts.ResponsesCount(),
    token_counts.GeminiCount(),
    token_counts.BedrockCount(),
    model_lists.ModelList(),
)


@lru_cache(maxsize=256)
def apis_at(method: str, path: str) -> tuple[Api, ...]:
    """Those that a request may be a call of, before its body is read."""
    return tuple(api for api in APIS if api.is_at(method, path))


def api_of(method: str, path: str, body: Json) -> Api | None:
    for api in apis_at(method, path):
        if api.is_call(body):
            return api
    return None
