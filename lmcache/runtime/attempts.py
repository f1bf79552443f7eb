"""The attempts of a `parse`, which are one call to the cache however many it takes."""

from collections.abc import Sequence
from typing import Any

from lmcache.cache.engine import writing
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.paying import Bill
from lmcache.cache.engine.question import Reply, Route
from lmcache.cache.entry import Answer, AnswerFormat
from lmcache.cache.lm_question import Accept, LmQuestion
from lmcache.cache.lm_sender import LmSender
from lmcache.cache.policy import REFRESH
from lmcache.lm.errors import LmError
from lmcache.lm.messages import Message
from lmcache.lm.protocol import Lm
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.runtime.parse import Parser

_INVALID = "lmcache_invalid_answers"  # In a failure's `extra`: the text of each attempt.


class ParseQuestion(LmQuestion):
    """A request for a valid answer within a number of attempts.

    A stored failure replays too, since asking again until it passes would inflate a score.
    """

    __slots__ = ("attempts", "parser")

    def __init__(
        self, lm: Lm, request: LmRequest, accept: Accept | None, parser: Parser[Any], attempts: int
    ) -> None:
        super().__init__(lm, request, accept)
        self.parser, self.attempts = parser, attempts

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        if not isinstance(answer, LmResponse):
            return False
        if format == "fallback":  # One that does not list its attempts cannot be gone on from.
            return not 0 < len(_invalid_answers(answer)) < self.attempts
        return self.is_valid(answer) and super().accepts(answer, format)

    def is_valid(self, answer: LmResponse) -> bool:
        return not isinstance(self.parser.read(answer.text), str)

    def request_after(self, invalid: Sequence[str], sample: int) -> LmRequest:
        request = self.request_for(sample)
        if not invalid:
            return request
        messages = list(request.messages)
        for text in invalid:
            # Only its text: providers refuse an empty turn, and tool calls that have no results.
            messages += [Message.assistant(text)] if text.strip() else []
            correction = f"That answer was not valid: {self.parser.read(text)}."
            messages.append(
                Message.user(f"{correction} Reply with only JSON that fits the schema.")
            )
        return request.model_copy(update={"messages": messages})


class ParseSender:
    """Asks until an answer is valid, going on from the attempts that an earlier call paid for."""

    def __init__(self, sender: LmSender) -> None:
        self._sender = sender

    def route(self, call: Call) -> Route:
        return self._sender.route(call)

    async def send(self, call: Call, bill: Bill) -> Reply:
        question, invalid, failure = call.question, _resumed(call, bill), None
        assert isinstance(question, ParseQuestion)
        try:
            while not failure or (len(invalid) < question.attempts and call.event.was_received):
                request = question.request_after(invalid, call.event.sample)
                answer = await self._sender.ask(call, bill, request)
                if question.is_valid(answer):
                    return Reply(answer, "json")
                invalid.append(answer.text)
                failure = answer.model_copy(update={"extra": {**answer.extra, _INVALID: invalid}})
        except BaseException as error:
            if failure and not isinstance(error, GeneratorExit):  # Where nothing can wait.
                if isinstance(error, LmError):
                    error.add_note(f"the attempt before it was invalid: {failure.text!r}")
                await writing.store(call, _unfinished(call, failure), bill)
                call.event.entry = None
            raise
        is_last = len(invalid) >= question.attempts
        return Reply(failure, "fallback") if is_last else _unfinished(call, failure)


def _resumed(call: Call, bill: Bill) -> list[str]:
    earlier = call.rejected
    if not (earlier and earlier.format == "fallback" and isinstance(earlier.response, LmResponse)):
        return []
    bill.saved += earlier.cost
    call.event.saved += earlier.cost
    return _invalid_answers(earlier.response)


def _unfinished(call: Call, failure: LmResponse) -> Reply:
    is_refresh = call.event.policy is REFRESH  # One that fails leaves the old entry.
    return Reply(failure, "fallback", "attempts are left" if is_refresh else None, is_interim=True)


def _invalid_answers(failure: LmResponse) -> list[str]:
    listed = failure.extra.get(_INVALID)
    return [str(each) for each in listed] if isinstance(listed, list | tuple) else []
