"""What the engine asks of its callers: a question, a way to send it, and perhaps a budget."""

from concurrent.futures import Future
from typing import NamedTuple, Protocol

from lmcache.cache.entry import Answer, AnswerFormat
from lmcache.cache.keys.key import KeyDraft
from lmcache.cache.keys.record import Record
from lmcache.cache.keys.redaction import with_digests
from lmcache.cache.masks.chains import Chains
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.request import Masked
from lmcache.lm.cost import Cost
from lmcache.lm.response import TokenUsage


class Question(Protocol):
    """A request as the engine sees it, whether it is neutral or a provider's own."""

    @property
    def provider(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def temperature(self) -> float | None: ...

    @property
    def max_output_tokens(self) -> int | None: ...

    @property
    def sample(self) -> int | None:
        """None unless the request names its own."""

    def draft(self, namespace: str) -> KeyDraft:
        """Raises UncacheableError, whose message is the reason, for a call to pass through."""

    def masked(self, masks: Masks, chains: Chains) -> Masked | None:
        """None unless a mask matches it, or it has a field that is ignored."""

    def masked_draft(self, masked: Masked, namespace: str) -> KeyDraft: ...

    def record(self, sample: int) -> Record:
        """The request as its entry keeps it, with no credential."""

    def secrets(self) -> list[str]:
        """The values that must not be stored or shown: its credentials, and the process's."""

    def why_unstorable(self, answer: Answer) -> str | None:
        """Why a finished answer must stay out of the store, such as a credential in it."""

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        """Whether the answer may be stored, or served from the store."""


def shown_fingerprint(question: Question) -> str:
    """Its fingerprint as entries and errors have it."""
    return with_digests(question.fingerprint, question.secrets())


class Route(NamedTuple):
    """How a question goes to its provider."""

    streams: bool = False
    is_remote: bool = False  # Sending has no effect here, so it may outlive the caller.
    runs_on_any_loop: bool = False
    timeout: float | None = None  # The caller's own, which the engine then keeps for it.
    stated_timeout: float | None = None  # One that the caller keeps itself, as a proxy's does.


class Reply(NamedTuple):
    """What came of sending a question. `objection` says why it must not be stored."""

    answer: Answer | None
    format: AnswerFormat = "text"
    objection: str | None = None
    is_interim: bool = False  # It is stored for a later call to go on from, though not accepted.


class Ticket(Protocol):
    """A place in a queue: for a concurrency slot, or for a share of the budget."""

    @property
    def turn(self) -> Future[None]:
        """Done when it is granted or given back, or with the error that refuses it."""

    def give_back(self) -> None:
        """Safe from any thread, and more than once."""


class Reservation(Ticket, Protocol):
    """The likely cost of one request, set aside in a budget."""

    def use(self) -> None:
        """The request is going out, and counts as a call whatever comes of it."""

    def settle(self, cost: Cost, *, is_whole: bool) -> None:
        """Counts the real cost, of a whole reply or of one that broke off."""

    def step_aside(self, *, is_paying: bool) -> None:
        """Stops holding back the budget's refusals. The money stays reserved if `is_paying`."""


class Meter(Protocol):
    """Prices and the budget."""

    @property
    def has_limits(self) -> bool: ...

    async def reserve(self, question: Question, role: str | None) -> Reservation | None:
        """Joins the queue, if there is a budget. Raises if the budget could not count the call."""

    def priced(self, question: Question, model: str | None, usage: TokenUsage, cost: Cost) -> Cost:
        """`cost` with its price. `model` is the one that answered. Never raises."""
