"""What a reply says that it used, beyond its two totals."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from lmcache.lm.response import TokenUsage
from lmcache.wire.fields import Json, as_object

_TICKS_IN_A_DOLLAR = 10**10
_MOST_DOLLARS = 10**6


class Share(NamedTuple):
    """One model's part in a reply. `raw_usage` is the provider's own object for it."""

    model: str | None
    usage: TokenUsage
    raw_usage: Json


def total_of(shares: Iterable[Share]) -> TokenUsage:
    counts = [vars(share.usage) for share in shares]
    return TokenUsage(
        **{name: sum(each[name] for each in counts) for name in TokenUsage.model_fields}
    )


def stated_usd(raw_usage: Json) -> Decimal | None:
    """The cost that a usage object states, in whichever API it came."""
    cost = raw_usage.get("cost")
    if (usd := _dollars(cost)) is not None:  # OpenRouter.
        # With the user's own upstream key, `cost` is only its fee.
        upstream = as_object(raw_usage.get("cost_details")).get("upstream_inference_cost")
        return usd + (_dollars(upstream) or 0) if raw_usage.get("is_byok") is True else usd
    stated = (
        _dollars(as_object(cost).get("total_cost")),  # Perplexity.
        _dollars(raw_usage.get("cost_in_usd_ticks"), _TICKS_IN_A_DOLLAR),  # xAI.
        _dollars(raw_usage.get("estimated_cost")),  # DeepInfra.
        _dollars(as_object(raw_usage.get("pydantic_ai_gateway")).get("cost_estimate")),
    )
    return next((usd for usd in stated if usd is not None), None)


def _dollars(value: object, per_dollar: int = 1) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    # By way of its text, so that 0.1 stays 0.1. NaN is in no range.
    return Decimal(str(value)) / per_dollar if 0 <= value < _MOST_DOLLARS * per_dollar else None
