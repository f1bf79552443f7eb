"""Budget and prices for calls whose usage the caller may not have asked for."""

import shlex

from lmcache.cache.engine.question import Question, Reservation
from lmcache.http.question import HttpQuestion
from lmcache.runtime.budget import BudgetExceededError
from lmcache.runtime.meter import BudgetMeter
from lmcache.support.text import printable


class HttpMeter(BudgetMeter):
    async def reserve(self, question: Question, role: str | None) -> Reservation | None:
        if isinstance(question, HttpQuestion):
            billing = question.api.billing if question.api else "unknown"
            if billing != "tokens":
                # Though it cannot be counted.
                may_cost = billing == "unknown" and question.request.method == "POST"
                if may_cost and (refusal := self._allowance.refusal()):
                    raise refusal
                return None
            if self._needs_usage and question.uncountable:
                raise BudgetExceededError(f"the budget cannot count {question.uncountable}")
        return await super().reserve(question, role)


class CommandMeter(HttpMeter):
    """For the command line, whose prices are given by an option."""

    def _advice_for_unpriced(self, model: str) -> str:
        option = f"--price {shlex.quote(printable(model))}=IN/OUT"
        return f"add {option}, in dollars per million input and output tokens"
