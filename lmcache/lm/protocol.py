"""What a language model is, to this library."""

from collections.abc import AsyncIterator
from typing import Protocol, runtime_checkable

from lmcache.lm.cost import Metered
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.lm.stream import StreamEvent


@runtime_checkable
class Lm(Protocol):
    def id(self) -> str:
        """The provider's name, for people."""

    def fingerprint(self) -> str:
        """All that this object adds to an answer, such as its endpoint. Never a secret."""

    async def complete(self, request: LmRequest) -> Metered[LmResponse]: ...


@runtime_checkable
class StreamingLm(Lm, Protocol):
    def stream(self, request: LmRequest) -> AsyncIterator[StreamEvent]:
        """Deltas, then one event with the whole answer. Without that event it is unfinished."""
