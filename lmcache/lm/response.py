"""What a model answered."""

from pydantic import Field, NonNegativeInt

from lmcache.lm.frozen import EMPTY, JsonObject
from lmcache.lm.messages import Message, ToolCall
from lmcache.lm.request import LmContinuation
from lmcache.lm.value import Value, shared


class TokenUsage(Value):
    """`input_tokens` includes cache reads and writes; `output_tokens` includes reasoning."""

    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    cached_input_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    reasoning_tokens: NonNegativeInt = 0


class LmResponse(Value):
    """`finish_reason` is "stop", "length", "tool_calls", "refusal" or a provider's own word."""

    assistant: Message
    usage: TokenUsage = Field(default_factory=shared(TokenUsage))
    finish_reason: str = "stop"
    model: str | None = None
    provider_response_id: str | None = None
    continuation: LmContinuation | None = None
    extra: JsonObject = EMPTY

    @property
    def text(self) -> str:
        return self.assistant.text

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.assistant.tool_calls
