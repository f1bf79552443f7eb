"""The APIs whose calls are cached: how to tell each, and which of its calls must pass through."""

from collections.abc import Callable
from dataclasses import dataclass

from lmcache.http import keyed_body, readers
from lmcache.providers.wire import Json, as_object, as_objects


@dataclass(frozen=True)
class Api:
    """`state` names the field by which a call depends on, or changes, what the server holds."""

    provider: str  # As the price list calls it.
    is_call: Callable[[Json], bool]
    keyed: Callable[[Json], Json]
    reader: type[readers.Reader]
    state: Callable[[Json], str | None]


def _first_set(body: Json, *names: str) -> str | None:
    return next((name for name in names if body.get(name)), None)


def _chat_state(body: Json) -> str | None:
    return "prewarm" if as_object(body.get("prompt_cache_options")).get("prewarm") else None


def _responses_state(body: Json) -> str | None:
    if (prompt := as_object(body.get("prompt"))) and not prompt.get("version"):
        return "prompt with no version"
    for tool in as_objects(body.get("tools")):
        environment = as_object(tool.get("environment"))
        if isinstance(tool.get("container"), str) or environment.get("container_id"):
            return "container"
        if tool.get("vector_store_ids"):
            return "file search"
    return _first_set(body, "conversation", "background") or _chat_state(body)


def _messages_state(body: Json) -> str | None:
    if body.get("max_tokens") == 0:
        return "prewarm"
    if body.get("resumption") and as_object(body["resumption"]).get("type") != "disabled":
        return "resumption"
    return _first_set(body, "container", "thread")


def _gemini_state(body: Json) -> str | None:
    if any(_first_set(tool, "fileSearch", "file_search") for tool in as_objects(body.get("tools"))):
        return "file search"
    return _first_set(
        body | readers.gemini_config(body),
        "continuationToken",
        "continuation_token",
        "previousInteractionId",
        "previous_interaction_id",
    )


def _has_messages(body: Json) -> bool:
    return isinstance(body.get("messages"), list)


CHAT = Api("openai", _has_messages, keyed_body.chat_body, readers.ChatReader, _chat_state)
RESPONSES = Api(
    "openai",
    lambda body: "model" in body or "input" in body or "prompt" in body,
    keyed_body.responses_body,
    readers.ResponsesReader,
    _responses_state,
)
EMBEDDINGS = Api(
    "openai",
    lambda body: "input" in body,
    keyed_body.plain_body,
    readers.EmbeddingsReader,
    lambda body: None,
)
# Other services end a path in /messages too, such as OpenAI's own /threads/ID/messages.
MESSAGES = Api(
    "anthropic",
    lambda body: "model" in body and _has_messages(body),
    keyed_body.messages_body,
    readers.MessagesReader,
    _messages_state,
)
GEMINI = Api(
    "google",
    lambda body: "contents" in body,
    keyed_body.gemini_body,
    readers.GeminiReader,
    _gemini_state,
)

GEMINI_STREAM = ":streamGenerateContent"
_BY_ENDING = {
    "/chat/completions": CHAT,
    "/responses": RESPONSES,
    "/embeddings": EMBEDDINGS,
    "/messages": MESSAGES,
    ":generateContent": GEMINI,
    GEMINI_STREAM: GEMINI,
}


def api_at(method: str, path: str) -> Api | None:
    """By the end of the path alone, so at any host and under any prefix."""
    if method == "POST":
        for ending, api in _BY_ENDING.items():
            if path.endswith(ending):
                return api
    return None
