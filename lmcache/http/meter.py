"""Budget and prices for calls whose usage the caller may not have asked for."""

from collections.abc import Mapping

from lmcache.cache.engine.question import Question
from lmcache.http.question import HttpQuestion
from lmcache.runtime.budget import Budget, BudgetExceededError, BudgetMeter
from lmcache.wire.prices import Price


class HttpMeter(BudgetMeter):
    def __init__(self, budget: Budget | None, prices: Mapping[str, Price] | None) -> None:
        super().__init__(budget, prices)
        self._needs_usage = budget is not None and (budget.usd, budget.tokens) != (None, None)

    async def admit(self, question: Question) -> None:
        assert isinstance(question, HttpQuestion)
        if question.api is None:
            if question.request.method == "POST":  # It may cost money that cannot be counted.
                self._refuse_if_spent()
        elif self._needs_usage and question.uncountable:
            raise BudgetExceededError(f"the budget cannot count {question.uncountable}")
        else:
            await super().admit(question)


class CommandMeter(HttpMeter):
    """For the command line, where no prices can be given."""

    def _advice_for_unpriced(self, model: str) -> str:
        return "run without --budget-usd to call it"
