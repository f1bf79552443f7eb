"""The list prices that genai-prices ships, looked up by host and model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from lmcache.lm.response import TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_URL = re.compile(r"https?://\S+")


@dataclass(frozen=True)
class Listing:
    """One model at one seller."""

    seller: "Provider"
    model: "ModelInfo"

    def usd(
        self,
        usage: TokenUsage,
        units: Mapping[str, float] | None = None,
        tier: Mapping[str, str] | None = None,
    ) -> Decimal | None:
        """`units` are what is priced apart, under genai-prices' names, such as `web_searches`."""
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
    host = next((each for each in sellers if re.match(each.api_pattern, url)), None)
    # Not by the list's own look-up, to which "not-openai" is OpenAI.
    seller = host or next((each for each in sellers if each.id == provider), None)
    if seller is None or (listed := seller.find_model(model, all_providers=sellers)) is None:
        return None
    return Listing(seller, listed) if host or _is_hosted_model(model.lower(), listed) else None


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
