"""An `Lm` for tests."""

import asyncio
import inspect
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from decimal import Decimal

from lmcache.lm.cost import Metered, one_call
from lmcache.lm.errors import LmProviderError
from lmcache.lm.messages import Message
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent, replay

_Answer = str | Message | LmResponse | BaseException


class ScriptedLm:
    """Answers from a list, in order, or from a function of the request, which may be async.

    An exception among the answers is raised. Each call takes `delay` seconds and costs `usd`. Text
    and messages are given a usage of one token a word. `requests` holds all that it was asked.
    """

    def __init__(
        self,
        answers: Iterable[_Answer] | Callable[[LmRequest], _Answer | Awaitable[_Answer]],
        *,
        delay: float = 0.0,
        usd: Decimal | str | None = None,
        id: str = "scripted",
        fingerprint: str = "scripted",
    ) -> None:
        if isinstance(answers, str):
            raise TypeError(f"answers is the text {answers!r}; give a list or a function")
        self.requests: list[LmRequest] = []
        self._answers = answers if callable(answers) else iter(answers)
        self._delay = delay
        self._usd = None if usd is None else Decimal(str(usd))
        self._id = id
        self._fingerprint = fingerprint

    def id(self) -> str:
        return self._id

    def fingerprint(self) -> str:
        return self._fingerprint

    async def complete(self, request: LmRequest) -> Metered[LmResponse]:
        started = time.perf_counter()
        self.requests.append(request)
        if callable(self._answers):
            given = self._answers(request)
            answer = await given if inspect.isawaitable(given) else given
        else:
            ran_out = LmProviderError(f"the script has no answer for call {len(self.requests)}")
            answer = next(self._answers, ran_out)
        if self._delay:
            await asyncio.sleep(self._delay)
        if isinstance(answer, BaseException):
            raise answer
        response = answer if isinstance(answer, LmResponse) else _response(request, answer)
        return Metered(response, one_call(response.usage, time.perf_counter() - started, self._usd))

    async def stream(self, request: LmRequest) -> AsyncIterator[StreamEvent]:
        """The answer, a word at a time."""
        for event in replay(await self.complete(request)):
            for word in re.findall(r"\s*\S+|\s+", event.text):
                yield StreamEvent(text=word)
                await asyncio.sleep(0)
            if not event.text:
                yield event


def _response(request: LmRequest, answer: str | Message) -> LmResponse:
    message = Message.assistant(answer) if isinstance(answer, str) else answer
    return LmResponse(
        assistant=message,
        usage=TokenUsage(
            input_tokens=sum(len(each.text.split()) for each in request.messages),
            output_tokens=len(message.text.split()),
        ),
        finish_reason="tool_calls" if message.tool_calls else "stop",
        model=request.model,
    )
