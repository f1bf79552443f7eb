"""What is asked of a model."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from lmcache.lm.frozen import EMPTY, FiniteJsonObject, FrozenDict
from lmcache.lm.hints import HintingValue
from lmcache.lm.messages import Message
from lmcache.lm.value import Value, shared

TOOL_CHOICE_MODES = ("auto", "none", "required")


class SamplingOptions(HintingValue):
    """An option left unset is not sent, so the provider's default applies."""

    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = Field(default=None, ge=1)
    seed: int | None = None
    stop: Annotated[Sequence[str], AfterValidator(tuple)] = ()
    reasoning_effort: str | None = None

    @field_validator("temperature", "top_p")
    @classmethod
    def _finite(cls, number: float | None) -> float | None:
        if number is not None and not (math.isfinite(number) and number >= 0):
            raise ValueError(f"{number} cannot be used; give a finite number from 0 up, or None")
        return number

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: object) -> object:
        return () if stop is None else (stop,) if isinstance(stop, str) else stop


class TextOutput(Value):
    type: Literal["text"] = "text"


class JsonObjectOutput(Value):
    type: Literal["json_object"] = "json_object"


class JsonSchemaOutput(Value):
    type: Literal["json_schema"] = "json_schema"
    name: str = "response"
    json_schema: FiniteJsonObject
    strict: bool = False


class Tool(Value):
    name: str
    description: str = ""
    parameters: FiniteJsonObject = FrozenDict(type="object", properties=EMPTY)
    strict: bool = False


class ProviderHints(Value):
    """Provider options. `extra` is added to the request body as it is."""

    prompt_cache_key: str | None = None
    store: bool | None = None
    metadata: FiniteJsonObject = EMPTY
    extra: FiniteJsonObject = EMPTY


class LmContinuation(Value):
    """A provider's handle on the first `covered_messages` messages, to save sending them."""

    provider: str
    response_id: str
    covered_messages: int = Field(ge=0)
    covered_digest: str | None = None


class LmRequest(HintingValue):
    """`tool_choice` is "auto", "none", "required" or the name of one of `tools`."""

    model: str
    messages: Annotated[Sequence[Message], AfterValidator(tuple)]
    sampling: SamplingOptions = Field(default_factory=shared(SamplingOptions))
    output: TextOutput | JsonObjectOutput | JsonSchemaOutput = Field(
        default_factory=shared(TextOutput), discriminator="type"
    )
    tools: Annotated[Sequence[Tool], AfterValidator(tuple)] = ()
    tool_choice: str = "auto"
    provider_hints: ProviderHints = Field(default_factory=shared(ProviderHints))
    continuation: LmContinuation | None = None
    sample: int = Field(default=0, ge=0)

    if TYPE_CHECKING:  # What pydantic converts.

        def __init__(
            self,
            *,
            model: str,
            messages: Sequence[Message | Mapping[str, Any]],
            sampling: SamplingOptions | Mapping[str, Any] = ...,
            output: TextOutput | JsonObjectOutput | JsonSchemaOutput = ...,
            tools: Sequence[Tool | Mapping[str, Any]] = (),
            tool_choice: str = "auto",
            provider_hints: ProviderHints | Mapping[str, Any] = ...,
            continuation: LmContinuation | None = None,
            sample: int = 0,
        ) -> None: ...

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        if not self.model:
            raise ValueError("model is empty; name the model to ask")
        if not self.messages:
            raise ValueError('messages is empty; give at least one, such as Message.user("...")')
        if self.tool_choice not in TOOL_CHOICE_MODES:
            choices = [*TOOL_CHOICE_MODES, *(tool.name for tool in self.tools)]
            if self.tool_choice not in choices:
                raise ValueError(
                    f"tool_choice {self.tool_choice!r} is unknown; use one of {', '.join(choices)}"
                )
        return self
