"""What to tell someone who spells a request as a provider's own API does."""

from typing import Self

from pydantic import ModelWrapValidatorHandler, ValidationError, model_validator

from lmcache.lm.value import Value

_OR_TRANSPORT = "; to keep a provider's own format, use its SDK with CachingTransport"
_HINTS = {
    **dict.fromkeys(
        ("temperature", "top_p", "seed", "stop", "max_output_tokens", "reasoning_effort"),
        "give it in sampling=SamplingOptions(...)",
    ),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens"), "use SamplingOptions(max_output_tokens=...)"
    ),
    "system": "put Message.system(...) first in messages",
    "response_format": "use output=JsonSchemaOutput(...) or JsonObjectOutput()",
    "tool_call_id": f"use Message.tool(call_id, result){_OR_TRANSPORT}",
    "tool_calls": f"use Message.assistant(ToolCall(...)){_OR_TRANSPORT}",
    "function": f"use Tool(name=..., description=..., parameters=...){_OR_TRANSPORT}",
    "image_url": f"use Image(data=..., media_type=...) or Image.from_path(...){_OR_TRANSPORT}",
}


class HintingValue(Value):
    @model_validator(mode="wrap")
    @classmethod
    def _with_hints(cls, data: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(data)
        except ValidationError as error:
            for each in error.errors(include_input=False):
                is_field = each["type"] == "extra_forbidden"
                name = str(each["loc"][-1] if is_field else each.get("ctx", {}).get("tag"))
                if name in _HINTS:
                    raise ValueError(f"{name} is unknown here; {_HINTS[name]}") from None
            raise
