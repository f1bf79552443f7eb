"""Models whose call is a request to a provider and nothing else, so it can outlive its caller."""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field

from lmcache.lm.cost import Cost
from lmcache.lm.response import TokenUsage
from lmcache.lm.value import shared


@dataclass
class Receipt:
    """What a provider has reported of a request so far. It is billed even if no answer comes."""

    model: str | None = None
    usage: TokenUsage = field(default_factory=shared(TokenUsage))
    cost: Cost | None = None
    has_finish_reason: bool = False


@dataclass
class Dispatch:
    """Passed between a cache and the adapter that sends its call.

    The adapter adds `loopback_headers` to a request for this machine, and keeps `receipt` current.
    """

    loopback_headers: dict[str, str]
    receipt: Receipt = field(default_factory=Receipt)


dispatch: ContextVar[Dispatch | None] = ContextVar("lmcache_dispatch", default=None)


class RemoteLm(ABC):
    """The base of the built-in adapters. Its members are for lmcache's own use."""

    @abstractmethod
    def _only_sends(self) -> bool:
        """False if a subclass has its own `complete` or `stream`, which may have side effects."""

    @abstractmethod
    def _runs_on_any_loop(self) -> bool:
        """False if it uses a client of the user's that may belong to the caller's loop."""

    @abstractmethod
    def _secrets(self) -> list[str]:
        """The credentials of its calls, which must not be stored."""
