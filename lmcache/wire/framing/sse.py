"""Server-sent events."""

from collections.abc import Iterator

from lmcache.wire.framing.base import Frame, Framing


class Sse(Framing):
    """Reads server-sent events. The SDKs' own readers hide `[DONE]`, which ends an answer."""

    content_type = "text/event-stream"

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False
        self._name = ""
        self._data: list[str] = []
        self._read = 0

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        if is_end := not chunk:
            chunk = b"\n\n"  # Some servers leave out the blank line after their last event.
        elif self._after_return and chunk.startswith(b"\n"):
            self._read += 1
            chunk = chunk[1:]
        self._after_return = chunk.endswith(b"\r")
        # Split as bytes: str.splitlines also breaks at characters that JSON text may hold.
        for piece in chunk.splitlines(keepends=True):
            self._partial += piece
            self._read += 0 if is_end else len(piece)
            if not piece.endswith((b"\n", b"\r")):
                continue
            line = self._partial.rstrip(b"\r\n").decode("utf-8-sig", "replace")
            self._partial.clear()
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.strip()
            elif not line:
                name, data = self._name, "\n".join(self._data)
                self._name, self._data = "", []
                if data:
                    yield Frame(name, data, self._read)

    @staticmethod
    def encode(name: str, data: str) -> bytes:
        lines = [f"event: {name}"] * bool(name) + [f"data: {line}" for line in data.split("\n")]
        return "\n".join([*lines, "", ""]).encode()
