"""Budget and prices for calls whose usage the caller may not have asked for."""

from collections.abc import Mapping

from lmcache.cache.engine.question import Question
from lmcache.http import apis
from lmcache.http.question import NOT_EVENTS, HttpQuestion
from lmcache.providers.wire import as_object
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
        elif self._needs_usage and (uncountable := _why_uncountable(question)):
            raise BudgetExceededError(f"the budget cannot count {uncountable}")
        else:
            await super().admit(question)


class CommandMeter(HttpMeter):
    """For the command line, where no prices can be given."""

    def _advice_for_unpriced(self, model: str) -> str:
        return "run without --budget-usd to call it"


def _why_uncountable(question: HttpQuestion) -> str | None:
    asks_for_usage = as_object(question.body.get("stream_options")).get("include_usage")
    if question.api is apis.CHAT and question.streams and not asks_for_usage:
        return (
            "a Chat Completions stream that reports no usage; send "
            'stream_options={"include_usage": true} (in LangChain, stream_usage=True)'
        )
    if question.api is apis.RESPONSES and question.body.get("background"):
        return "a call that runs in the background; leave background out"
    if question.bypass == NOT_EVENTS:
        return "a Gemini stream that is not events; add alt=sse to its URL"
    return None
