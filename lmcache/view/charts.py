"""The geometry of the two charts: a run's calls in time, and the cost from run to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, get_args

from lmcache import manage
from lmcache.lm.cost import Cost
from lmcache.runs import wording
from lmcache.runs.record import CallStatus

WIDTH = 1000
_NARROWEST, _GAP = 4, 1
_MOST_LANES = 12
_MOST_LINKED = 600
_MOST_COLUMNS = 40


@dataclass(slots=True)
class Bar:
    """A call, and any others that there was no room to draw apart from it."""

    call: manage.RecordedCall
    start: int
    end: int
    calls: int = 1


class Track(NamedTuple):
    """The calls of one status. Those that overlap are in lanes of their own."""

    status: str
    calls: int
    lanes: list[list[Bar]]

    @property
    def has_links(self) -> bool:
        return sum(map(len, self.lanes)) <= _MOST_LINKED


def timeline(calls: Sequence[manage.RecordedCall], seconds: float) -> list[Track]:
    """Calls, in the order in which they were asked, across `seconds`."""
    scale = (WIDTH - _NARROWEST) / max(seconds, 1e-6)
    by_status = {name: [c for c in calls if c.status == name] for name in get_args(CallStatus)}
    return [Track(name, len(some), _lanes(some, scale)) for name, some in by_status.items() if some]


def _lanes(calls: list[manage.RecordedCall], scale: float) -> list[list[Bar]]:
    lanes: list[list[Bar]] = []
    for call in calls:
        start = int(call.asked * scale)
        end = max(start + _NARROWEST, int(call.answered * scale) - _GAP)
        # A call that follows another at once is nudged, so as not to look concurrent.
        lane = next((lane for lane in lanes if lane[-1].end <= start + _GAP), None)
        if lane is None and len(lanes) < _MOST_LANES:
            lanes.append([Bar(call, start, end)])
        elif lane is None:
            nearest = min((lane[-1] for lane in lanes), key=lambda bar: bar.end)
            nearest.end, nearest.calls = max(nearest.end, end), nearest.calls + 1
        else:
            lane.append(Bar(call, max(start, lane[-1].end + _GAP), end))
    return lanes


class Column(NamedTuple):
    """A run's cost, in percent of the dearest run's."""

    run: manage.RunSummary
    spent: float
    saved: float


class CostChart(NamedTuple):
    """The columns from the oldest run on, and what the full height stands for."""

    columns: list[Column]
    top: str


def cost_chart(newest_first: Sequence[manage.RunSummary]) -> CostChart | None:
    """In dollars, or in tokens if no run has a price. None if there is nothing to compare."""
    runs = newest_first[:_MOST_COLUMNS][::-1]
    in_dollars = any(run.totals.spent.usd or run.totals.saved.usd for run in runs)
    sizes = [(_size(r.totals.spent, in_dollars), _size(r.totals.saved, in_dollars)) for r in runs]
    top = max((spent + saved for spent, saved in sizes), default=Decimal(0))
    if len(runs) < 2 or not top:
        return None
    columns = [
        Column(run, *(round(float(each / top) * 100, 1) for each in pair))
        for run, pair in zip(runs, sizes, strict=True)
    ]
    return CostChart(
        columns, wording.money(Cost(usd=top) if in_dollars else Cost(input_tokens=int(top)))
    )


def shares_of(groups: Mapping[str, manage.RunTotals]) -> list[tuple[str, int]]:
    """Each name with its percentage of what was spent, the largest first."""
    in_dollars = any(totals.spent.usd for totals in groups.values())
    sizes = {name: _size(totals.spent, in_dollars) for name, totals in groups.items()}
    whole = sum(sizes.values()) or 1
    return [
        (name, round(100 * sizes[name] / whole)) for name in sorted(sizes, key=lambda n: -sizes[n])
    ]


def _size(cost: Cost, in_dollars: bool) -> Decimal:
    return Decimal((cost.usd or 0) if in_dollars else cost.input_tokens + cost.output_tokens)
