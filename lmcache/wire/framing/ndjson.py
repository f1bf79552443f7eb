"""Newline-delimited JSON: one document on each line."""

from collections.abc import Iterator

from lmcache.wire.framing.base import Frame, Framing


class Ndjson(Framing):
    content_type = "application/x-ndjson"

    def __init__(self) -> None:
        self._partial = bytearray()
        self._read = 0

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        *ended, rest = (chunk or b"\n").split(b"\n")  # The last line may have no newline.
        for piece in ended:
            line = (self._partial + piece).decode(errors="replace").strip()
            self._read += len(self._partial) + len(piece) + bool(chunk)
            self._partial.clear()
            if line:
                yield Frame("", line, self._read)
        self._partial += rest

    @staticmethod
    def encode(name: str, data: str) -> bytes:
        return f"{data}\n".encode()
