"""The APIs whose calls are cached. To add one, write its module and give it a line here."""

from functools import lru_cache

from lmcache.wire.api import Api
from lmcache.wire.apis import chat, embeddings, gemini, messages, responses
from lmcache.wire.fields import Json

# A new one goes last: a call belongs to the first that recognises it, and that decides its key.
APIS: tuple[Api, ...] = (
    chat.Chat(),
    responses.Responses(),
    embeddings.Embeddings(),
    messages.Messages(),
    gemini.Gemini(),
)


@lru_cache(maxsize=256)
def apis_at(method: str, path: str) -> tuple[Api, ...]:
    """Those that a request may be a call of, before its body is read."""
    return tuple(api for api in APIS if api.is_at(method, path))


def api_of(method: str, path: str, body: Json) -> Api | None:
    return next((api for api in apis_at(method, path) if api.is_call(body)), None)
