"""From each API's replies and events: whether the answer is whole, and what it used."""

from abc import ABC, abstractmethod
from typing import ClassVar

from lmcache.http.keyed_body import GEMINI_CONFIG
from lmcache.lm.response import TokenUsage
from lmcache.providers.messages_api import messages_usage
from lmcache.providers.wire import Json, as_count, as_object, as_objects, as_text, openai_usage

# What OpenRouter, vLLM and DeepSeek say, with status 200, when they gave up on an answer.
_FAILED_CHOICE = ("error", "abort", "insufficient_system_resource")


class Reader(ABC):
    """Reads one reply, or the events of one stream. Odd fields never make it raise."""

    has_last_event: ClassVar[bool] = True  # Else more may follow the event that finishes.

    def __init__(self, request_body: Json) -> None:
        self.is_finished = self.has_failed = False
        self.usage: TokenUsage | None = None
        self.model: str | None = None

    @abstractmethod
    def read_reply(self, reply: Json) -> None: ...

    def read_event(self, event: Json) -> None:
        self.read_reply(event)

    def read_done(self) -> None:  # noqa: B027 (only Chat Completions ends this way)
        """Takes in `[DONE]`."""

    def _note_openai(self, reply: Json, input_name: str, output_name: str) -> None:
        self.model = as_text(reply.get("model")) or self.model
        if as_object(reply.get("usage")):
            self.usage = openai_usage(reply, input_name, output_name)


class ChatReader(Reader):
    _has_choice = False

    def read_reply(self, reply: Json) -> None:
        self.read_event(reply)
        choices = as_objects(reply.get("choices"))
        self.is_finished = bool(choices) and all(as_object(c.get("message")) for c in choices)

    def read_event(self, event: Json) -> None:
        self._note_openai(event, "prompt_tokens", "completion_tokens")
        for choice in as_objects(event.get("choices")):
            self._has_choice = True
            if choice.get("error") or choice.get("finish_reason") in _FAILED_CHOICE:
                self.has_failed = True

    def read_done(self) -> None:
        self.is_finished = self._has_choice


class EmbeddingsReader(Reader):
    def read_reply(self, reply: Json) -> None:
        self._note_openai(reply, "prompt_tokens", "completion_tokens")
        vectors = as_objects(reply.get("data"))
        self.is_finished = bool(vectors) and all(each.get("embedding") for each in vectors)


class ResponsesReader(Reader):
    def read_reply(self, reply: Json) -> None:
        self._note(reply)
        has_ended = reply.get("status") in (None, "completed", "incomplete")
        self.is_finished = has_ended and isinstance(reply.get("output"), list)

    def read_event(self, event: Json) -> None:
        self._note(as_object(event.get("response")))
        self.has_failed |= event.get("type") == "response.failed"
        self.is_finished |= event.get("type") in ("response.completed", "response.incomplete")

    def _note(self, response: Json) -> None:
        self._note_openai(response, "input_tokens", "output_tokens")
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            self.has_failed = True


class MessagesReader(Reader):
    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._counts: Json = {}
        self._has_started = False

    def read_reply(self, reply: Json) -> None:
        self._note(reply)
        self.is_finished = isinstance(reply.get("content"), list) and reply.get("role") != "user"

    def read_event(self, event: Json) -> None:
        self._note(as_object(event.get("message")) or event)
        self._has_started |= event.get("type") == "message_start"
        self.is_finished |= self._has_started and event.get("type") == "message_stop"

    def _note(self, message: Json) -> None:
        self.model = as_text(message.get("model")) or self.model
        if counts := as_object(message.get("usage")):  # Each is a total so far.
            self._counts |= {name: count for name, count in counts.items() if count}
            self.usage = messages_usage(self._counts)


class GeminiReader(Reader):
    has_last_event = False

    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._has_ended: dict[int, bool] = {}
        config = gemini_config(request_body)
        self._asked_for = as_count(config.get("candidateCount") or config.get("candidate_count"))

    def read_reply(self, reply: Json) -> None:
        self._asked_for = 0  # A whole reply has all the candidates that it is going to have.
        self.read_event(reply)

    def read_event(self, event: Json) -> None:
        self.model = as_text(event.get("modelVersion")) or self.model
        if counts := as_object(event.get("usageMetadata")):
            self.usage = _gemini_usage(counts)
        ended = self._has_ended
        for candidate in as_objects(event.get("candidates")):
            index = as_count(candidate.get("index"))
            ended[index] = ended.get(index, False) or bool(candidate.get("finishReason"))
        if ended:
            self.is_finished = all(ended.values()) and len(ended) >= self._asked_for
        elif as_object(event.get("promptFeedback")).get("blockReason"):
            self.is_finished = True  # A refusal is an answer.


def gemini_config(request_body: Json) -> Json:
    return next(iter(as_objects([request_body.get(name) for name in GEMINI_CONFIG])), {})


def _gemini_usage(counts: Json) -> TokenUsage:
    def count(name: str) -> int:
        return as_count(counts.get(f"{name}TokenCount"))

    return TokenUsage(
        input_tokens=count("prompt") + count("toolUsePrompt"),
        output_tokens=count("candidates") + count("thoughts"),
        cached_input_tokens=count("cachedContent"),
        reasoning_tokens=count("thoughts"),
    )
