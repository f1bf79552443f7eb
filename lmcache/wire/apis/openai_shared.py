"""What OpenAI's APIs have in common."""

from lmcache.lm.response import TokenUsage
from lmcache.wire.fields import Json, as_count, as_object

# As OpenAI, DeepSeek, Mistral and gateways to Anthropic name them.
_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
)


def prewarm(body: Json) -> str | None:
    return "prewarm" if as_object(body.get("prompt_cache_options")).get("prewarm") else None


def openai_usage(usage: Json, *, has_output: bool = True) -> TokenUsage:
    """Reads the usage of any of these APIs, under each name that a compatible server gives it."""
    inputs = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    outputs = as_object(
        usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    )

    def count(*names: str) -> int:
        return max(as_count(each.get(name)) for each in (usage, inputs, outputs) for name in names)

    input_tokens = count("prompt_tokens", "input_tokens")
    output_tokens = count("completion_tokens", "output_tokens")
    reasoning = count("reasoning_tokens")
    read = count(*_CACHE_READS)
    written = count("cache_write_tokens", "cache_creation_input_tokens")
    unlisted = max(count("total_tokens") - input_tokens - output_tokens, 0)
    if not has_output or unlisted == read + written:
        input_tokens += unlisted
    elif unlisted:  # Gemini and xAI count reasoning beside the output, and bill it as output.
        reasoning = reasoning or (unlisted if output_tokens else 0)
        output_tokens += unlisted
    if output_tokens and count("total_tokens"):  # A gateway's estimate of it may be too high.
        reasoning = min(reasoning, output_tokens)
    return TokenUsage(
        input_tokens=input_tokens,
        output_tokens=max(output_tokens, reasoning),
        cached_input_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )
