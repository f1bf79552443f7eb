"""What is left of a budget, and the queue of calls for it."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from concurrent.futures import Future
from decimal import Decimal
from typing import NamedTuple

from lmcache.lm.cost import Cost
from lmcache.runtime.budget import Budget, BudgetExceededError
from lmcache.support.process import LOCK, process_id
from lmcache.support.waiting import promise

_REMEMBERED_CALLS = 50


class Amount(NamedTuple):
    """Dollars and tokens: what a call costs, as a budget sees it."""

    usd: Decimal = Decimal(0)
    tokens: int = 0

    def times(self, count: int) -> "Amount":
        return Amount(self.usd * count, self.tokens * count)


class Kind:
    """Calls that are taken to cost alike: each as much as the dearest of the recent ones."""

    def __init__(self) -> None:
        self.likely: Amount | None = None
        self.uncounted_in_a_row = 0
        self._recent: deque[Amount] = deque(maxlen=_REMEMBERED_CALLS)
        self.free_all()

    def free_all(self) -> None:
        self._out: set[Share] = set()
        self._guessed = Amount()

    def reserve(self, share: "Share") -> None:
        self._out.add(share)
        self._guessed = _total([self._guessed, share.guess])

    def free(self, share: "Share") -> None:
        if share in self._out:
            self._out.remove(share)
            self._guessed = _total([self._guessed, share.guess.times(-1)])

    def learn(self, amount: Amount) -> None:
        self._recent.append(amount)
        dollars, tokens = zip(*self._recent, strict=True)
        self.likely = Amount(max(dollars), max(tokens))

    def reserved(self) -> Amount:
        return self.likely.times(len(self._out)) if self.likely else self._guessed


class Share:
    """One request's reservation. `guess` stands for its cost until one of its kind has ended."""

    def __init__(self, allowance: "Allowance", kind: Kind, guess: Amount) -> None:
        self.turn: Future[None] = promise()
        self.kind, self.guess = kind, guess
        self._allowance = allowance

    def use(self) -> None:
        self._allowance.count_call(self)

    def settle(self, cost: Cost, *, is_whole: bool) -> None:
        self._allowance.count_cost(self, cost, is_whole)

    def step_aside(self, *, is_paying: bool) -> None:
        self._allowance.release(self, keeps_share=is_paying)

    def give_back(self) -> None:
        self._allowance.release(self, keeps_share=False)


class Allowance:
    """Admits calls in order of arrival, while those in flight are not likely to spend the rest.

    A refusal waits for the calls in flight too. It usually ends the program, and would lose them.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._spent, self._calls = Amount(), 0
        self._kinds: dict[Hashable, Kind] = {}
        self._empty_the_queue()

    def _empty_the_queue(self) -> None:
        self._process = process_id()
        self._waiting: OrderedDict[Share, None] = OrderedDict()
        self._unsent: set[Share] = set()
        self._attended: set[Share] = set()
        for kind in self._kinds.values():
            kind.free_all()

    def kind(self, name: Hashable) -> Kind:
        return self._kinds.get(name) or self._kinds.setdefault(name, Kind())

    def join(self, kind: Kind, guess: Amount) -> Share:
        share = Share(self, kind, guess)
        with LOCK:
            if self._process != process_id():  # The calls in flight are the parent's.
                self._empty_the_queue()
            self._waiting[share] = None
            self._admit()
        return share

    def count_call(self, share: Share) -> None:
        with LOCK:
            self._unsent.discard(share)
            self._calls += 1
            self._admit()

    def count_cost(self, share: Share, cost: Cost, is_whole: bool) -> None:
        kind, budget = share.kind, self._budget
        amount = Amount(cost.usd or Decimal(0), cost.input_tokens + cost.output_tokens)
        was_free = not cost.llm_calls and cost.usd == 0  # A cache further in had it.
        lacks_usd = budget.usd is not None and cost.usd is None
        lacks_tokens = budget.tokens is not None and cost.llm_calls and not amount.tokens
        with LOCK:
            self._spent = _total([self._spent, amount])
            self._calls += cost.llm_calls - 1 if cost.llm_calls or was_free else 0
            kind.free(share)
            if is_whole and (lacks_usd or lacks_tokens):
                kind.uncounted_in_a_row += 1
            elif is_whole and not was_free:
                kind.uncounted_in_a_row = 0
                kind.learn(amount)
            self._admit()

    def release(self, share: Share, *, keeps_share: bool) -> None:
        with LOCK:
            if share in self._waiting:
                del self._waiting[share]
                share.turn.set_result(None)
            self._attended.discard(share)
            if not keeps_share:
                self._unsent.discard(share)
                share.kind.free(share)
            self._admit()

    def refusal(self) -> BudgetExceededError | None:
        if reached := self._reached(self._spent, self._calls):
            name, limit, spent = reached
            return BudgetExceededError(
                f"the budget of {name}={limit} is spent ({spent:n} so far); "
                "raise it and run again, and what is already cached will be free"
            )
        return None

    def _admit(self) -> None:
        while self._waiting:
            refusal = self.refusal()
            if self._attended if refusal else self._is_all_reserved():
                return
            share, _ = self._waiting.popitem(last=False)
            if refusal:
                share.turn.set_exception(refusal)
                continue
            share.kind.reserve(share)
            self._unsent.add(share)
            self._attended.add(share)
            share.turn.set_result(None)

    def _is_all_reserved(self) -> bool:
        likely = _total([self._spent, *(each.reserved() for each in list(self._kinds.values()))])
        return self._reached(likely, self._calls + len(self._unsent)) is not None

    def _reached(self, amount: Amount, calls: int) -> tuple[str, object, Decimal | int] | None:
        for name, limit, spent in (
            ("usd", self._budget.usd, amount.usd),
            ("llm_calls", self._budget.llm_calls, calls),
            ("tokens", self._budget.tokens, amount.tokens),
        ):
            if limit is not None and spent >= limit:
                return name, limit, spent
        return None


def _total(amounts: list[Amount]) -> Amount:
    usd = sum((each.usd for each in amounts), Decimal(0))
    return Amount(usd, sum(each.tokens for each in amounts))
