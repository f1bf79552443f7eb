"""A run's budget, and the prices that it is counted in."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from pydantic import Field

from lmcache.cache.engine.question import Question
from lmcache.cache.entry import Answer
from lmcache.lm.cost import Cost
from lmcache.lm.errors import LmError
from lmcache.lm.response import TokenUsage
from lmcache.lm.value import Value
from lmcache.support.process import LOCK
from lmcache.support.text import printable
from lmcache.wire.prices import Dollars, Price, listed_usd

# One reply may lack its usage by accident, as when it is cut off.
_UNCOUNTED_REPLIES = 3


class BudgetExceededError(LmError):
    """A live call was refused. Hits go on."""


class Budget(Value):
    """Limits on live calls, checked before each.

    `llm_calls` is never passed. `usd` and `tokens` can be, by the cost of the calls in flight when
    they are reached.
    """

    usd: Decimal | None = Field(default=None, ge=0)
    llm_calls: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)

    if TYPE_CHECKING:  # What pydantic converts.

        def __init__(
            self,
            *,
            usd: Dollars | None = None,
            llm_calls: int | None = None,
            tokens: int | None = None,
        ) -> None: ...


class BudgetMeter:
    """The engine's `Meter`: one for a whole run, shared by its roles."""

    def __init__(self, budget: Budget | None, prices: Mapping[str, object] | None) -> None:
        if not isinstance(budget, Budget | None):
            raise TypeError(f"budget is {budget!r}; give a Budget, such as Budget(usd=5)")
        self._budget = budget or Budget()
        self._prices = {model: Price.model_validate(each) for model, each in (prices or {}).items()}
        self._is_listed: dict[tuple[str, str], bool] = {}
        self._uncounted_in_a_row: Counter[str] = Counter()
        self._calls = self._tokens = 0
        self._usd = Decimal(0)

    async def admit(self, question: Question) -> None:
        budget, model = self._budget, question.model
        listing = (question.provider, model)
        if model not in self._prices and listing not in self._is_listed:
            # In a thread, because the first look-up imports the price list.
            listed = await asyncio.to_thread(listed_usd, *listing, TokenUsage(input_tokens=1))
            self._is_listed[listing] = listed is not None
        if budget.usd is not None and model not in self._prices and not self._is_listed[listing]:
            raise BudgetExceededError(
                f"the budget is in dollars, but model {printable(model)!r} has no known price; "
                + self._advice_for_unpriced(model)
            )
        if self._uncounted_in_a_row[model] >= _UNCOUNTED_REPLIES:
            raise BudgetExceededError(
                f"the budget cannot count model {printable(model)!r}, whose last "
                f"{_UNCOUNTED_REPLIES} replies had no usage; limit llm_calls instead"
            )
        with LOCK:
            self._refuse_if_spent()
            self._calls += 1

    def _refuse_if_spent(self) -> None:
        for name, limit, spent in (
            ("usd", self._budget.usd, self._usd),
            ("llm_calls", self._budget.llm_calls, self._calls),
            ("tokens", self._budget.tokens, self._tokens),
        ):
            if limit is not None and spent >= limit:
                raise BudgetExceededError(
                    f"the budget of {name}={limit} is spent ({spent:n} so far); "
                    "raise it and run again, and what is already cached will be free"
                )

    def settle(self, question: Question, answer: Answer, cost: Cost) -> Cost:
        if cost.llm_calls or cost.usd is None:  # Else an inner cache had it.
            usd = self._price(question, answer, cost)
            cost = cost if usd == cost.usd else cost.model_copy(update={"usd": usd})
        tokens, budget = cost.input_tokens + cost.output_tokens, self._budget
        lacks_usd = budget.usd is not None and cost.usd is None
        lacks_tokens = budget.tokens is not None and cost.llm_calls and not tokens
        with LOCK:
            if lacks_usd or lacks_tokens:
                self._uncounted_in_a_row[question.model] += 1
            else:
                del self._uncounted_in_a_row[question.model]
            self._calls += cost.llm_calls - 1 if cost.llm_calls or cost.usd == 0 else 0
            self._tokens += tokens
            self._usd += cost.usd or 0
        return cost

    def _advice_for_unpriced(self, model: str) -> str:
        return (
            f"pass prices={{{model!r}: Price(input=..., output=...)}}, in dollars per million "
            "tokens, or limit tokens or llm_calls instead"
        )

    def _price(self, question: Question, answer: Answer, cost: Cost) -> Decimal | None:
        # The cost may cover more than the answer's own usage, as when the provider is an agent.
        usage = answer.usage.model_copy(
            update={
                "input_tokens": max(cost.input_tokens, answer.usage.input_tokens),
                "output_tokens": max(cost.output_tokens, answer.usage.output_tokens),
            }
        )
        if not (usage.input_tokens or usage.output_tokens):
            return cost.usd  # With no usage the price is unknown, which is not the same as nothing.
        if price := self._prices.get(question.model) or self._prices.get(answer.model or ""):
            return price.usd(usage)
        if cost.usd is not None or not self._is_listed.get((question.provider, question.model)):
            return cost.usd
        return listed_usd(question.provider, question.model, usage)
