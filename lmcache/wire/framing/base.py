"""What every framing offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple


class Frame(NamedTuple):
    """One event of a stream. `end` is the number of the stream's bytes up to its end."""

    name: str
    data: str
    end: int


class Framing(ABC):
    """Divides one stream into frames, as its bytes arrive."""

    content_type: ClassVar[str]
    charset: ClassVar[str] = "utf-8"
    """How a stream's bytes become the text that is stored. Latin-1 can hold any."""

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """The frames that `chunk` completes. An empty chunk is the end of the stream."""

    @staticmethod
    @abstractmethod
    def encode(name: str, data: str) -> bytes:
        """One frame, as a server would send it."""
