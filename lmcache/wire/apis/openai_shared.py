"""What OpenAI's APIs have in common."""

from lmcache.lm.response import TokenUsage
from lmcache.wire.fields import Json, as_count, as_object


def prewarm(body: Json) -> str | None:
    return "prewarm" if as_object(body.get("prompt_cache_options")).get("prewarm") else None


def openai_usage(usage: Json, input_name: str, output_name: str) -> TokenUsage:
    inputs = as_object(usage.get(f"{input_name}_details"))
    outputs = as_object(usage.get(f"{output_name}_details"))
    input_tokens, output_tokens = as_count(usage.get(input_name)), as_count(usage.get(output_name))
    reasoning = as_count(outputs.get("reasoning_tokens"))
    # Some compatible servers count reasoning beside the output, which their total gives away.
    if as_count(usage.get("total_tokens")) == input_tokens + output_tokens + reasoning:
        output_tokens += reasoning
    return TokenUsage(
        input_tokens=input_tokens,
        output_tokens=max(output_tokens, reasoning),
        cached_input_tokens=as_count(inputs.get("cached_tokens")),
        cache_write_tokens=as_count(inputs.get("cache_write_tokens")),
        reasoning_tokens=reasoning,
    )
