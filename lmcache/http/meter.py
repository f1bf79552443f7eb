"""Budget and prices for calls whose usage the caller may not have asked for."""

from collections.abc import Mapping

from lmcache.cache.entry import Answer
from lmcache.cache.question import Question
from lmcache.http import apis
from lmcache.http.question import HttpQuestion
from lmcache.lm.cost import Cost
from lmcache.providers.prices import Price
from lmcache.providers.wire import as_object
from lmcache.runtime.budget import Budget, BudgetExceededError, BudgetMeter


class HttpMeter(BudgetMeter):
    def __init__(self, budget: Budget | None, prices: Mapping[str, Price] | None) -> None:
        super().__init__(budget, prices)
        self._needs_usage = budget is not None and (budget.usd, budget.tokens) != (None, None)

    async def admit(self, question: Question) -> None:
        if self._needs_usage and isinstance(question, HttpQuestion) and _hides_usage(question):
            raise BudgetExceededError(
                "the budget cannot count a Chat Completions stream that reports no usage; send "
                'stream_options={"include_usage": true} (in LangChain, stream_usage=True)'
            )
        await super().admit(question)

    def settle(self, question: Question, answer: Answer, cost: Cost) -> Cost:
        priced = super().settle(question, answer, cost)
        # With no usage the price is unknown, which is not the same as nothing.
        return priced if cost.input_tokens or cost.output_tokens else cost


class CommandMeter(HttpMeter):
    """For the command line, where no prices can be given."""

    def _advice_for_unpriced(self, model: str) -> str:
        return "run without --budget-usd to call it"


def _hides_usage(question: HttpQuestion) -> bool:
    asks_for_it = as_object(question.body.get("stream_options")).get("include_usage")
    return question.api is apis.CHAT and question.streams and not asks_for_it
