"""What OpenAI's APIs have in common."""

import re

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import ApiRequest
from lmcache.wire.fields import Json, as_count, as_object

# As OpenAI, DeepSeek, Mistral and gateways to Anthropic name them.
_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
)
# Hosts whose streams end with their usage, whether or not it is asked for.
_ALWAYS_COUNTS = re.compile(
    r"https://(openrouter\.ai|api\.(groq\.com|mistral\.ai|deepseek\.com|perplexity\.ai))/"
)


def inputs_in(given: object) -> list[object]:
    """A field that holds one input or a list of them. Each is text, or a list of token ids."""
    if isinstance(given, list) and not all(isinstance(each, int) for each in given):
        return given
    return [given]


def uncounted_stream(request: ApiRequest, api_name: str) -> str | None:
    options = as_object(request.body.get("stream_options"))
    has_usage = options.get("include_usage") or _ALWAYS_COUNTS.match(request.path)
    if request.body.get("stream") is True and not has_usage:
        return (
            f"a {api_name} stream that reports no usage; send "
            'stream_options={"include_usage": true} (in LangChain, stream_usage=True)'
        )
    return None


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
