"""Running counts of the calls that have ended, from which a report is made."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from decimal import Decimal

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.errors import CacheMissError
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import LmCachePolicy
from lmcache.cache.report import Report, RoleReport
from lmcache.lm.cost import Cost
from lmcache.support.process import LOCK

DEFAULT_ROLE = "default"
_KEYS_REMEMBERED = 250_000
_HIT = CacheStatus.HIT


class CostSum:
    """A sum of costs that is quick to add to."""

    __slots__ = ("calls", "input_tokens", "output_tokens", "priced", "seconds", "unpriced", "usd")

    def __init__(self) -> None:
        self.calls = self.input_tokens = self.output_tokens = self.priced = self.unpriced = 0
        self.seconds = 0.0
        self.usd = Decimal(0)

    def add(self, cost: Cost) -> None:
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


class Counts:
    """The counts of one role's calls to one model. They change under LOCK."""

    def __init__(self) -> None:
        self.hits = self.misses = self.refreshed = self.failed = 0
        self.store_faults = self.expired = self.evicted = self.lost = 0
        self.repeated = self.may_be_swapped = 0
        self.bypasses: Counter[str] = Counter()
        self.not_stored: Counter[str] = Counter()
        self.spent = CostSum()
        self.saved = CostSum()

    def add(self, event: CallEvent) -> None:
        self.saved.add(event.saved)
        self.store_faults += event.store_faults
        if event.status is _HIT:
            self.hits += 1
            self.may_be_swapped += event.may_be_swapped
            return
        self.spent.add(event.spent)
        self.expired += event.found_expired
        self.evicted += event.evicted
        self.lost += event.was_lost
        if event.error is not None:
            is_miss = isinstance(event.error, CacheMissError) and event.error.key == event.key
            self.misses += is_miss
            self.failed += not is_miss
        elif event.status is CacheStatus.BYPASSED:
            self.bypasses[event.reason or ""] += 1
        else:
            self.misses += event.status is CacheStatus.MISS
            self.refreshed += event.status is CacheStatus.REFRESHED
            if reason := event.reason:
                self.not_stored[reason] += 1
                if event.written_later:
                    event.written_later.add_done_callback(lambda done: self._settle(reason, done))

    def _settle(self, reason: str, written: Future[bool]) -> None:
        with LOCK:
            self.not_stored[reason] -= written.result()
            self.lost += not written.result()


class Ledger:
    """The counts of each role and model."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], Counts] = {}
        self._answered: set[int] = set()  # The hashes of the keys whose answer a caller has had.

    def counts(self, role: str | None, model: str = "") -> Counts:
        name = role or DEFAULT_ROLE, model
        return self._counts.get(name) or self._counts.setdefault(name, Counts())

    def count(self, event: CallEvent) -> None:
        with LOCK:
            role, model = event.role or DEFAULT_ROLE, event.question.model
            counts = self._counts.get((role, model)) or self.counts(role, model)
            counts.add(event)
            if event.entry is not None and event.was_received:
                if (key := hash(event.key)) in self._answered:
                    counts.repeated += event.status is _HIT
                elif len(self._answered) < _KEYS_REMEMBERED:
                    self._answered.add(key)

    def count_spending(self, event: CallEvent) -> None:
        """For a call that is counted apart from what it cost."""
        with LOCK:
            self.counts(event.role, event.question.model).spent.add(event.spent)

    def report(self, store: str, policy: LmCachePolicy) -> Report:
        roles: dict[str, list[Counts]] = {}
        models: dict[str, list[Counts]] = {}
        with LOCK:
            for (role, model), counts in self._counts.items():
                roles.setdefault(role, []).append(counts)
                models.setdefault(model, []).append(counts)
            return Report(
                store=store,
                policy=policy,
                roles={name: _summed(group) for name, group in roles.items()},
                models={name: _summed(group) for name, group in models.items() if name},
                total=_summed(list(self._counts.values())),
            )


def _summed(counts: Sequence[Counts]) -> RoleReport:
    return RoleReport(
        hits=sum(each.hits for each in counts),
        misses=sum(each.misses for each in counts),
        refreshed=sum(each.refreshed for each in counts),
        bypasses=dict(sum((each.bypasses for each in counts), Counter[str]())),
        failed=sum(each.failed for each in counts),
        not_stored=dict(sum((each.not_stored for each in counts), Counter[str]())),
        store_faults=sum(each.store_faults for each in counts),
        expired=sum(each.expired for each in counts),
        evicted=sum(each.evicted for each in counts),
        lost=sum(each.lost for each in counts),
        repeated=sum(each.repeated for each in counts),
        may_be_swapped=sum(each.may_be_swapped for each in counts),
        spent=_cost([each.spent for each in counts]),
        saved=_cost([each.saved for each in counts]),
        unpriced_calls=sum(each.spent.unpriced for each in counts),
        unpriced_hits=sum(each.saved.unpriced for each in counts),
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
