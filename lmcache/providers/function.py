"""An `Lm` made of an async function, for providers that have no adapter here."""

import inspect
import time
from collections.abc import Awaitable, Callable

from lmcache.lm.cost import Metered, one_call
from lmcache.lm.errors import LmError, LmProviderError
from lmcache.lm.messages import Message
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.wire.secrets import scrub

_Answer = str | Message | LmResponse | Metered[LmResponse]


class FunctionLm:
    """Answers with `await function(request)`: text, a Message, an LmResponse or a Metered one.

    `fingerprint` names all that shapes the function's answers besides the request. Change it when
    the function changes, or a cache goes on giving the old answers.
    """

    def __init__(
        self,
        function: Callable[[LmRequest], Awaitable[_Answer]],
        *,
        fingerprint: str,
        id: str = "function",
    ) -> None:
        if not isinstance(fingerprint, str) or not fingerprint.strip():
            raise ValueError(
                f"fingerprint is {fingerprint!r}; give text that names what the function calls "
                'and its version, such as "my-server/v1"'
            )
        if not _is_async(function):
            raise TypeError(
                f"{getattr(function, '__name__', type(function).__name__)} is not an async "
                "function; define it with `async def`, and run blocking code in asyncio.to_thread"
            )
        self._function = function
        self._fingerprint = fingerprint
        self._id = id

    def __repr__(self) -> str:
        return f"FunctionLm(fingerprint={self._fingerprint!r}, id={self._id!r})"

    def id(self) -> str:
        return self._id

    def fingerprint(self) -> str:
        return self._fingerprint

    async def complete(self, request: LmRequest) -> Metered[LmResponse]:
        started = time.perf_counter()
        try:
            answer: object = await self._function(request)
        except LmError:
            raise
        except Exception as error:
            status = getattr(error, "status_code", None)
            raise LmProviderError(
                scrub(f"{self._id} failed: {type(error).__name__}: {error}"),
                status=status if isinstance(status, int) else None,
            ) from error
        if isinstance(answer, Metered):
            return Metered(self._response(answer.value), answer.cost, answer.cache)
        response = self._response(answer)
        return Metered(response, one_call(response.usage, time.perf_counter() - started))

    def _response(self, answer: object) -> LmResponse:
        if isinstance(answer, str):
            answer = Message.assistant(answer)
        if isinstance(answer, Message):
            finish_reason = "tool_calls" if answer.tool_calls else "stop"
            return LmResponse(assistant=answer, finish_reason=finish_reason)
        if isinstance(answer, LmResponse):
            return answer
        raise LmProviderError(
            f"{self._id} returned {type(answer).__name__}; "
            "return a str, a Message, an LmResponse or a Metered"
        )


def _is_async(function: object) -> bool:
    candidates = (function, type(function).__call__, inspect.unwrap(function))  # type: ignore[arg-type]
    return any(inspect.iscoroutinefunction(each) for each in candidates)
