"""Adding up a run's calls."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from lmcache.lm.cost import Cost
from lmcache.runs.record import NO_COST, Line, RecordedCall, RunTotals

NO_CALLS = RunTotals(
    calls=0,
    hits=0,
    misses=0,
    refreshed=0,
    bypassed=0,
    failed=0,
    spent=Cost.zero(),
    saved=Cost.zero(),
    unpriced_calls=0,
    unpriced_hits=0,
)


def totals_of(calls: Sequence[RecordedCall | Line], earlier: RunTotals = NO_CALLS) -> RunTotals:
    statuses = Counter(call.status for call in calls)
    spent, unpriced_calls = _sum([c.paid for c in calls if c.paid is not NO_COST], earlier.spent)
    saved, unpriced_hits = _sum([c.spared for c in calls if c.spared is not NO_COST], earlier.saved)
    return RunTotals(
        calls=earlier.calls + len(calls),
        hits=earlier.hits + statuses["hit"],
        misses=earlier.misses + statuses["miss"],
        refreshed=earlier.refreshed + statuses["refreshed"],
        bypassed=earlier.bypassed + statuses["bypassed"],
        failed=earlier.failed + statuses["failed"],
        spent=spent,
        saved=saved,
        unpriced_calls=earlier.unpriced_calls + unpriced_calls,
        unpriced_hits=earlier.unpriced_hits + unpriced_hits,
    )


def _sum(
    costs: Sequence[tuple[int, int, int, float, str | None]], earlier: Cost
) -> tuple[Cost, int]:
    """The sum, and how many of `costs` have no price."""
    if not costs:
        return earlier, 0
    calls, inputs, outputs, seconds, dollars = zip(*costs, strict=True)
    unpriced = dollars.count(None)
    has_price = unpriced < len(costs) or (earlier.usd is not None and earlier.llm_calls)
    usd = sum(map(Decimal, filter(None, dollars)), earlier.usd or Decimal(0))
    cost = Cost(
        llm_calls=earlier.llm_calls + sum(calls),
        input_tokens=earlier.input_tokens + sum(inputs),
        output_tokens=earlier.output_tokens + sum(outputs),
        seconds=round(earlier.seconds + sum(seconds), 6),
        usd=usd if has_price else None,
    )
    return cost, unpriced
