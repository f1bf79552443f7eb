"""What tokens cost: a price that the user gives, or the one that genai-prices lists."""

import re
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from lmcache.lm.response import TokenUsage
from lmcache.lm.value import Value

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Dollars = Decimal | float | str
_PerMillion = Annotated[Decimal, Field(ge=0, allow_inf_nan=False)]


class Price(Value):
    """Dollars per million tokens. Cache reads and writes cost `input` unless they are given."""

    input: _PerMillion
    output: _PerMillion
    cached_input: _PerMillion | None = None
    cache_write: _PerMillion | None = None

    if TYPE_CHECKING:  # What pydantic converts.

        def __init__(
            self,
            *,
            input: Dollars,
            output: Dollars,
            cached_input: Dollars | None = None,
            cache_write: Dollars | None = None,
        ) -> None: ...

    def usd(self, usage: TokenUsage) -> Decimal:
        read, written = usage.cached_input_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cached_input is None else self.cached_input)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1_000_000


def listed_usd(provider: str, model: str, usage: TokenUsage) -> Decimal | None:
    """The list price of `usage`, or None where it is unknown. `provider` is an `Lm.id()`."""
    read, written = usage.cached_input_tokens, usage.cache_write_tokens
    try:
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, read + written),
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=usage.output_tokens,
        )
        listing = genai_prices.calc_price(tokens, model, provider_id=provider)
        # genai-prices matches loosely: to it, "not-openai" is OpenAI.
        if listing.provider.id != provider or not _is_listed_model(provider, model, listing.model):
            return None
        return listing.total_price
    except Exception:  # Not installed, or not listed. No price is worth losing an answer for.
        return None


def _is_listed_model(provider: str, model: str, listed: "ModelInfo") -> bool:
    name = model.lower()
    if provider == "openai" and name.startswith("gpt-oss"):
        return False  # Open weights: whoever serves them through this API sets the price.
    if name.startswith("ft:") or not listed.is_match(f"{name}-and-more"):
        return True
    # The listing takes any suffix. Allow dates and versions, but not "claude-3-haiku-distill".
    return _words(name) <= _words(listed.id.lower()) | {"latest", "preview", "v"}


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))
