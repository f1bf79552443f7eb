"""What the engine needs to know of a request, whatever its payload, and the hooks around a call."""

from typing import Protocol

from lmcache.cache.entry import Answer, AnswerFormat
from lmcache.cache.keys.key import KeyDraft
from lmcache.cache.keys.record import Record
from lmcache.lm.cost import Cost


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

    def why_unstorable(self, answer: Answer) -> str | None:
        """Why a finished answer must stay out of the store, such as a credential in it."""

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        """Whether the answer may be stored, or served from the store."""


class Meter(Protocol):
    """Budget and prices."""

    async def admit(self, question: Question) -> None:
        """Raises to refuse a live call."""

    def settle(self, question: Question, answer: Answer, cost: Cost) -> Cost:
        """Counts an admitted call's cost, and returns it with its price. Never raises."""
