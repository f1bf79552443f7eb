"""Server-sent events, from bytes as they arrive."""

from collections.abc import Iterator


class SseDecoder:
    """The SDKs' own streams hide `[DONE]`, and with it whether an answer was finished."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        """The name and data of each event that `chunk` completes. An empty chunk is the end."""
        if not chunk:
            chunk = b"\n\n"  # Some servers leave out the blank line after their last event.
        elif self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        # Split as bytes: str.splitlines also breaks at characters that JSON text may hold.
        for piece in chunk.splitlines(keepends=True):
            self._partial += piece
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
                    yield name, data
