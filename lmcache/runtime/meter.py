"""The engine's `Meter` for a run: its prices, and its budget if it has one."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from lmcache.cache.engine.question import Question, Reservation
from lmcache.lm.cost import Cost
from lmcache.lm.response import TokenUsage
from lmcache.runtime.allowance import Allowance, Amount
from lmcache.runtime.budget import Budget, BudgetExceededError
from lmcache.support.text import printable
from lmcache.support.waiting import result_of
from lmcache.support.workers import in_thread
from lmcache.wire.prices import Price, Pricer

_UNCOUNTED_REPLIES = 3  # One reply may lack its usage by accident.
# A guess errs on the high side: a request does not show what tools, images or an agent will add.
_LEAST_GUESS_USD = Decimal("0.10")
_HIDDEN_INPUT_TOKENS, _UNSTATED_OUTPUT_TOKENS, _BYTES_PER_TOKEN = 1000, 4096, 2


class BudgetMeter:
    """Prices a run's calls, and reserves their likely cost. Its roles share one."""

    def __init__(self, budget: Budget | None, prices: Mapping[str, Price] | None) -> None:
        if not isinstance(budget, Budget | None):
            raise TypeError(f"budget is {budget!r}; give a Budget, such as Budget(usd=5)")
        self._budget = budget or Budget()
        self._allowance = Allowance(self._budget)
        self._pricer = Pricer(prices)
        self._needs_usage = (self._budget.usd, self._budget.tokens) != (None, None)
        self.has_limits = self._budget != Budget()

    async def reserve(self, question: Question, role: str | None) -> Reservation | None:
        if not self._pricer.knows(question):  # The first look-up imports the price list.
            await result_of(in_thread(self._pricer.can_price, question))
        if not self.has_limits:
            return None
        kind, model = self._allowance.kind((role, question.model)), printable(question.model)
        if self._budget.usd is not None and not self._pricer.can_price(question):
            raise BudgetExceededError(
                f"the budget is in dollars, but model {model!r} has no known price; "
                + self._advice_for_unpriced(question.model)
            )
        if kind.uncounted_in_a_row >= _UNCOUNTED_REPLIES:
            raise BudgetExceededError(
                f"the budget cannot count model {model!r}, whose last "
                f"{_UNCOUNTED_REPLIES} replies had no usage; limit llm_calls instead"
            )
        is_guessed = self._needs_usage and kind.likely is None
        return self._allowance.join(kind, self._guess(question) if is_guessed else Amount())

    def priced(self, question: Question, model: str | None, usage: TokenUsage, cost: Cost) -> Cost:
        return self._pricer.priced(question, model, usage, cost)

    def _guess(self, question: Question) -> Amount:
        inputs = _HIDDEN_INPUT_TOKENS
        with suppress(Exception):  # A request past the limits has no record, and is still sent.
            inputs += len(str(question.record(0)).encode()) // _BYTES_PER_TOKEN
        outputs = max(question.max_output_tokens or _UNSTATED_OUTPUT_TOKENS, 0)
        quote = self._pricer.quote(question, TokenUsage(input_tokens=inputs, output_tokens=outputs))
        usd = quote if quote == 0 else max(quote or Decimal(0), _LEAST_GUESS_USD)
        return Amount(usd or Decimal(0), inputs + outputs)

    def _advice_for_unpriced(self, model: str) -> str:
        return (
            f"pass prices={{{model!r}: Price(input=..., output=...)}}, in dollars per million "
            "tokens, or limit tokens or llm_calls instead"
        )
