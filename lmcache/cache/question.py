"""What the engine needs to know of a request, whatever its payload, and the hooks around a call."""

import logging
from collections.abc import Callable
from typing import Protocol

from lmcache.cache.entry import Answer, AnswerFormat
from lmcache.cache.key import KeyDraft, draft_for_request
from lmcache.cache.record import Record, redact
from lmcache.lm.cost import Cost
from lmcache.lm.protocol import Lm
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.lm.value import to_data

logger = logging.getLogger("lmcache")


class Question(Protocol):
    @property
    def provider(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def temperature(self) -> float | None: ...

    @property
    def sample(self) -> int | None:
        """None unless the request names its own."""

    def draft(self, namespace: str) -> KeyDraft:
        """Raises UncacheableError, whose message is the reason, for a call to pass through."""

    def record(self, sample: int) -> Record:
        """The request as its entry keeps it, with no credential."""

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        """Whether the answer may be stored, or served from the store."""


class Meter(Protocol):
    """Budget and prices."""

    async def admit(self, question: Question) -> None:
        """Raises to refuse a live call."""

    def settle(self, question: Question, answer: Answer, cost: Cost) -> Cost:
        """Counts an admitted call's cost, and returns it with its price. Never raises."""


class LmQuestion:
    """A neutral request to an `Lm`."""

    __slots__ = ("_accept", "_lm", "fingerprint", "request", "sample", "temperature")

    def __init__(
        self, lm: Lm, request: LmRequest, accept: Callable[[LmResponse], bool] | None
    ) -> None:
        try:
            self.temperature = request.sampling.temperature
            named = request.sample or "sample" in request.__pydantic_fields_set__
        except AttributeError:
            raise TypeError(
                f"the request is a {type(request).__name__}; give an "
                'LmRequest(model="...", messages=[Message.user("...")])'
            ) from None
        self.sample = request.sample if named else None
        self.request = request
        self.fingerprint = lm.fingerprint()
        self._lm = lm
        self._accept = accept

    @property
    def provider(self) -> str:
        return self._lm.id()

    @property
    def model(self) -> str:
        return self.request.model

    def draft(self, namespace: str) -> KeyDraft:
        return draft_for_request(self.fingerprint, self.request, namespace)

    def request_for(self, sample: int) -> LmRequest:
        if sample == self.request.sample:
            return self.request
        return self.request.model_copy(update={"sample": sample})

    def record(self, sample: int) -> Record:
        record: Record = redact(to_data(self.request_for(sample)))
        return record

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        if type(answer) is not LmResponse and not isinstance(answer, LmResponse):
            return False
        try:
            return self._accept is None or bool(self._accept(answer))
        except Exception as error:  # A parser that raises has refused. The caller keeps the answer.
            logger.warning("accept raised %s, which counts as a refusal", type(error).__name__)
            return False
