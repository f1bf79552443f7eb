"""What the APIs that embed their inputs have in common."""

from abc import abstractmethod
from collections.abc import Iterator

from lmcache.wire.api import Api
from lmcache.wire.conversation import Piece, Turn, counted, turn
from lmcache.wire.fields import Json


class VectorApi(Api):
    """An API that gives a vector for each input."""

    can_be_masked = False

    @abstractmethod
    def inputs(self, body: Json) -> list[object]:
        """Each is text, or JSON such as token ids."""

    @abstractmethod
    def vectors(self, reply: Json) -> list[object]: ...

    def temperature(self, body: Json) -> float:
        return 0  # Its repeats are not samples.

    def conversation(self, body: Json) -> Iterator[Turn]:
        for each in self.inputs(body):
            yield turn("user", [Piece("text", {"input": each}, "input")])

    def pieces(self, document: Json) -> Iterator[Piece]:
        return counted(len(self.vectors(document)), "embedding")


def has_vectors(vectors: list[object]) -> bool:
    return bool(vectors) and all(vectors)
