"""A run's figures in people's words."""

from lmcache.lm.cost import Cost
from lmcache.runs.record import RunTotals
from lmcache.support import units


def count_of(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def spent(totals: RunTotals) -> str:
    return money(totals.spent, totals.unpriced_calls)


def saved(totals: RunTotals) -> str:
    return money(totals.saved, totals.unpriced_hits)


def money(cost: Cost, unpriced: int = 0) -> str:
    """Dollars, with a + if some calls have no price, or tokens if none has."""
    if cost.usd is None:
        return f"{units.amount(cost.input_tokens + cost.output_tokens)} tokens"
    return units.dollars(cost.usd) + "+" * bool(unpriced) if cost.usd or unpriced else "$0"
