"""What a recorded exchange used and cost, worked out from its body with none of lmcache's code."""

import base64
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

import genai_prices
from genai_prices.data_snapshot import get_snapshot

Json = dict[str, Any]

# genai-prices' names for the formats that a path may have, the likeliest first.
_FLAVORS = {
    r"/chat/completions": ("chat", "default"),
    r"/responses": ("responses", "default"),
    r"/embed(dings)?$": ("embeddings", "default", "chat"),
    r"/messages|/invoke|:(streamR|r)awPredict": ("anthropic", "default"),
    r"": ("default",),
}


class Account(NamedTuple):
    """`listed` is genai-prices' own figure, and `omitted` what the reply bills beyond that."""

    tokens: tuple[int, int]
    stated: Decimal | None
    listed: Decimal | None
    omitted: dict[str, Decimal]


def account_of(exchange: Json, reply: bytes) -> Account:
    whole = _whole_reply(reply)
    usage = whole.get("usage") or whole.get("usageMetadata") or {}
    tokens = _tokens(usage or whole)
    if not any(tokens):
        counted = exchange["reply_headers"].get
        tokens = (
            int(counted("x-amzn-bedrock-input-token-count", 0)),
            int(counted("x-amzn-bedrock-output-token-count", 0)),
        )
    url = exchange["url"].partition("?")[0]
    in_path = re.search(r"/models?/(.+?)(:[A-Za-z]+|/[a-z-]+)$", url)
    asked = unquote(in_path[1]) if in_path else json.loads(exchange["body"]).get("model")
    for model in filter(None, [whole.get("model") or whole.get("modelVersion"), asked]):
        with suppress(LookupError, ValueError):
            return Account(tokens, _stated(usage), *_listed(url, model, whole, usage, tokens))
    return Account(tokens, _stated(usage), None, {})


def _whole_reply(reply: bytes) -> Json:
    """A plain reply, or a stream's events laid over one another."""
    with suppress(ValueError):
        return dict(json.loads(reply))
    whole: Json = {}
    for event in _events(reply):
        if "bytes" in event:  # Bedrock wraps a model's own events.
            event = json.loads(base64.b64decode(event["bytes"]))
        inner = [event.get(name) for name in ("response", "message", "x_groq", "delta")]
        for part in [event, *(each for each in inner if isinstance(each, dict))]:
            given = {name: value for name, value in part.items() if value}
            counts = {name: value for name, value in given.get("usage", {}).items() if value}
            whole |= given | {"usage": whole.get("usage", {}) | counts}
    return whole


def _events(reply: bytes) -> list[Json]:
    texts = []
    while reply.startswith(b"\0"):  # AWS frames: two lengths and a sum, headers, payload, a sum.
        size, headers = int.from_bytes(reply[:4]), int.from_bytes(reply[4:8])
        texts.append(reply[12 + headers : size - 4])
        reply = reply[size:]
    texts += [line.removeprefix(b"data:").strip() for line in reply.splitlines()]
    return [json.loads(text) for text in texts if text.startswith(b"{")]


def _tokens(usage: Json) -> tuple[int, int]:
    def count(*names: str) -> int:
        return sum(usage.get(name) or 0 for name in names)

    if steps := usage.get("iterations"):
        return sum(_tokens(step)[0] for step in steps), sum(_tokens(step)[1] for step in steps)
    if billed := usage.get("billed_units") or usage.get("meta", {}).get("billed_units"):
        return _tokens(billed)
    read = count(
        *("prompt_tokens", "promptTokenCount", "toolUsePromptTokenCount", "prompt_eval_count"),
        *("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        *("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "inputTextTokenCount"),
    )
    written = count(
        *("completion_tokens", "output_tokens", "outputTokens", "eval_count"),
        *("candidatesTokenCount", "thoughtsTokenCount"),
    )
    return read, max(written, count("total_tokens", "totalTokenCount") - read)


def _stated(usage: Json) -> Decimal | None:
    cost = usage.get("cost", usage.get("pydantic_ai_gateway", {}).get("cost_estimate"))
    if usage.get("is_byok"):
        cost = (cost or 0) + usage["cost_details"]["upstream_inference_cost"]
    return None if cost is None else Decimal(str(cost))


def _listed(
    url: str, model: str, whole: Json, usage: Json, tokens: tuple[int, int]
) -> tuple[Decimal, dict[str, Decimal]]:
    provider = get_snapshot().find_provider(None, None, url)
    known = {extractor.api_flavor for extractor in provider.extractors or ()}
    flavors = next(each for path, each in _FLAVORS.items() if re.search(path, url))
    flavor = next((each for each in flavors if each in known), "default")
    tier = whole.get("service_tier") or usage.get("service_tier") or usage.get("serviceTier")
    context = {"service_tier": str(tier), "speed": str(usage.get("speed"))}

    def price(counts: genai_prices.Usage, model: str = model) -> Decimal:
        name = model.removeprefix("models/")
        found = genai_prices.calc_price(counts, name, provider_api_url=url, price_context=context)
        return found.total_price

    def extracted(reply: Json) -> genai_prices.Usage:
        return provider.extract_usage(reply, api_flavor=flavor)[1]

    counts = extracted(whole)
    listed = price(counts)

    def plus(**more: int) -> Decimal:
        return price(counts + genai_prices.Usage(**more)) - listed

    steps = usage.get("iterations") or ()
    apart = [step for step in steps if step["type"] in ("compaction", "advisor_message")]
    calls = [(item["type"], item.get("action") or {}) for item in _output(whole)]
    queries = {
        query
        for candidate in whole.get("candidates", ())
        for query in candidate.get("groundingMetadata", {}).get("webSearchQueries", ())
        if query
    }
    searches = sum(kind == "web_search_call" and act.get("type") == "search" for kind, act in calls)
    # Before Gemini 3, a grounded prompt is billed once, however many queries it ran.
    searches += bool(queries) if re.search(r"gemini-[12]\.", model) else len(queries)
    unseen = usage.get("total_tokens", 0) and tokens[1] - counts.output_tokens
    cached = usage.get("num_cached_tokens", 0)
    omitted = {
        "iterations": sum(
            (price(extracted({"usage": step}), step.get("model") or model) for step in apart),
            Decimal(0),
        ),
        "web searches": plus(web_searches=searches),
        "file searches": plus(storage_searches=sum(k == "file_search_call" for k, _ in calls)),
        "tokens that only the total shows": plus(output_tokens=max(unseen, 0)),
        "Mistral's cached tokens": plus(
            cache_read_tokens=cached - min(counts.cache_read_tokens, cached)
        ),
    }
    return listed, {name: usd for name, usd in omitted.items() if usd}


def _output(whole: Json) -> list[Json]:
    return whole["output"] if isinstance(whole.get("output"), list) else []
