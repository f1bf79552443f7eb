"""The list prices that genai-prices ships, looked up by host and model."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from lmcache.lm.response import TokenUsage
from lmcache.support.process import loading

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, UsageExtractor

_URL = re.compile(r"https?://\S+")
# Hosts of listed sellers that the list's own patterns leave out.
_OTHER_HOSTS = {
    "aws": r"https://([\w-]+\.)?bedrock-(runtime|mantle)[\w.-]*\.(amazonaws\.com|api\.aws)(/|$)",
    "mistral": r"https://codestral\.mistral\.ai(/|$)",
    "together": r"https://api\.together\.ai(/|$)",
}

Units = Mapping[str, Any]
"""Counts of what is priced apart, under the list's own names, such as `web_searches`."""


@dataclass(frozen=True)
class Listing:
    """One model at one seller. `extractors` read the usage objects that it may reply with."""

    seller: "Provider"
    model: "ModelInfo"
    extractors: tuple["UsageExtractor", ...]

    @loading()
    def units_in(self, raw_usage: Mapping[str, Any], usage: TokenUsage) -> Units:
        """What the list's own extractors find: audio, images, cache lifetimes, searches.

        A seller has one for each of its APIs. The one that fits agrees with `usage` on the input.
        """
        found: list[Units] = [{}]
        for extractor in self.extractors:
            reply: Any = raw_usage
            root = [extractor.root] if isinstance(extractor.root, str) else extractor.root
            for name in reversed(root):
                reply = {name: reply}
            with suppress(ValueError, TypeError, AttributeError):  # Of another API, or malformed.
                found.append(vars(extractor.extract(reply)[1]))
        return max(found, key=lambda u: (u.get("input_tokens") == usage.input_tokens, len(u)))

    @loading()
    def usd(
        self, usage: TokenUsage, units: Units | None = None, tier: Mapping[str, str] | None = None
    ) -> Decimal | None:
        from genai_prices import Usage

        read, written = usage.cached_input_tokens, usage.cache_write_tokens
        tokens = {
            "input_tokens": max(usage.input_tokens, read + written),
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }
        try:
            counts = Usage(**{**(units or {}), **tokens})
            return self.model.calc_price(counts, self.seller, price_context=tier).total_price
        except (ValueError, ArithmeticError):  # The parts of a count do not add up to it.
            return self.usd(usage, None, tier) if units else None


@loading()
def listing_of(provider: str, fingerprint: str, model: str) -> Listing | None:
    """Looks at the host in `fingerprint`. An unlisted host is taken for a gateway to `provider`.

    The first call imports the list, which takes a fifth of a second.
    """
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        return None
    sellers = get_snapshot().providers
    found = _URL.search(fingerprint)
    url = found[0] if found else ""
    host = next((each for each in sellers if _sells_at(each, url)), None)
    # Not by the list's own look-up, to which "not-openai" is OpenAI.
    maker = next((each for each in sellers if each.id == provider), None)
    seller, name = host or maker, model.lower().removeprefix("models/")
    if seller is None or (listed := seller.find_model(name, all_providers=sellers)) is None:
        return None
    # No local server speaks Bedrock's API, whose names have regions and ARNs in them.
    if host is None and provider != "aws" and not _is_hosted_model(name, listed):
        return None
    owners = [seller] if maker is None or maker is seller else [seller, maker]
    return Listing(seller, listed, tuple(e for each in owners for e in each.extractors or ()))


def _sells_at(seller: "Provider", url: str) -> bool:
    patterns = filter(None, (seller.api_pattern, _OTHER_HOSTS.get(seller.id)))
    return any(re.match(pattern, url) for pattern in patterns)


def _is_hosted_model(name: str, listed: "ModelInfo") -> bool:
    """False for a local model that is only named like a listed one."""
    if name.startswith(("gpt-oss", "gemma")):
        return False  # Open weights: whoever serves them sets the price.
    if name.startswith("ft:") or not listed.is_match(f"{name}-and-more"):
        return True
    # The listing takes any suffix. Allow dates and versions, but not "claude-3-haiku-distill".
    return _words(name) <= _words(listed.id.lower()) | {"latest", "preview", "v"}


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))
