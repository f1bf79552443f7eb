"""Running counts of what the cache did, from which a report is made."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from lmcache.cache.report import Report, RoleReport
from lmcache.lm.cost import Cost
from lmcache.support.process import LOCK

DEFAULT_ROLE = "default"


class CostSum:
    __slots__ = ("calls", "input_tokens", "output_tokens", "priced", "seconds", "unpriced", "usd")

    def __init__(self) -> None:
        self.calls = self.input_tokens = self.output_tokens = self.priced = self.unpriced = 0
        self.seconds = 0.0
        self.usd = Decimal(0)

    def add(self, cost: Cost) -> None:
        """The caller holds LOCK."""
        fields = cost.__dict__  # Every hit comes here, and a model's attributes are slow to read.
        self.calls += fields["llm_calls"]
        self.input_tokens += fields["input_tokens"]
        self.output_tokens += fields["output_tokens"]
        self.seconds += fields["seconds"]
        if fields["usd"] is None:
            self.unpriced += 1
        elif fields["usd"] or fields["llm_calls"]:
            self.priced += 1
            self.usd += fields["usd"]


class Tally:
    """One role's counts. Change them under LOCK."""

    def __init__(self) -> None:
        self.hits = self.misses = self.refreshed = self.failed = self.store_faults = 0
        self.bypasses: Counter[str] = Counter()
        self.not_stored: Counter[str] = Counter()
        self.spent = CostSum()
        self.saved = CostSum()


class Ledger:
    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def tally(self, role: str | None) -> Tally:
        name = role or DEFAULT_ROLE
        if tally := self._tallies.get(name):
            return tally
        with LOCK:
            return self._tallies.setdefault(name, Tally())

    def report(self) -> Report:
        with LOCK:
            return Report(
                roles={name: _summed([tally]) for name, tally in self._tallies.items()},
                total=_summed(list(self._tallies.values())),
            )


def _summed(tallies: Sequence[Tally]) -> RoleReport:
    return RoleReport(
        hits=sum(each.hits for each in tallies),
        misses=sum(each.misses for each in tallies),
        refreshed=sum(each.refreshed for each in tallies),
        bypasses=dict(sum((each.bypasses for each in tallies), Counter[str]())),
        failed=sum(each.failed for each in tallies),
        not_stored=dict(sum((each.not_stored for each in tallies), Counter[str]())),
        store_faults=sum(each.store_faults for each in tallies),
        spent=_cost([each.spent for each in tallies]),
        saved=_cost([each.saved for each in tallies]),
        unpriced_calls=sum(each.spent.unpriced for each in tallies),
        unpriced_hits=sum(each.saved.unpriced for each in tallies),
    )


def _cost(sums: Sequence[CostSum]) -> Cost:
    is_known = any(each.priced for each in sums) or not any(each.unpriced for each in sums)
    return Cost(
        llm_calls=sum(each.calls for each in sums),
        input_tokens=sum(each.input_tokens for each in sums),
        output_tokens=sum(each.output_tokens for each in sums),
        seconds=sum(each.seconds for each in sums),
        usd=sum((each.usd for each in sums), Decimal(0)) if is_known else None,
    )
