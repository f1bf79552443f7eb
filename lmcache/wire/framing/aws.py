"""AWS's binary event stream.

A frame is its length, its headers' length and a CRC-32 of those two; the headers; the payload; and
a CRC-32 of all that. Numbers are big-endian.
"""

import json
import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from zlib import crc32

from lmcache.wire.fields import as_text, read_object
from lmcache.wire.framing.base import Frame, Framing

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
_BYTES, _STRING = 6, 7  # The types of header whose value starts with its length.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_WRAPPER = "chunk"  # InvokeModel's event, which holds the model's own in base64.


class AwsEvents(Framing):
    """An exception, or a frame that is damaged or cut off, is given as an "error" frame."""

    content_type = "application/vnd.amazon.eventstream"
    charset = "latin-1"

    def __init__(self) -> None:
        self._pending = bytearray()
        self._read = 0
        self._is_damaged = False

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        if self._is_damaged:  # Nothing marks where the next frame would start.
            return
        self._pending += chunk
        try:
            while frame := self._take_frame():
                yield frame
            if self._pending and not chunk:
                raise ValueError("is cut off")
        except ValueError as error:
            self._is_damaged = True
            yield Frame("error", f"the frame at byte {self._read} {error}", self._read)

    def _take_frame(self) -> Frame | None:
        pending = self._pending
        if len(pending) < _PRELUDE.size:
            return None
        size, headers_size, checksum = _PRELUDE.unpack_from(pending)
        if checksum != crc32(pending[:8]) or size < _OVERHEAD + headers_size:
            raise ValueError("has a damaged length")
        if len(pending) < size:
            return None
        if crc32(pending[: size - 4]) != int.from_bytes(pending[size - 4 : size]):
            raise ValueError("fails its checksum")
        start = _PRELUDE.size + headers_size
        headers = _text_headers(pending[_PRELUDE.size : start])
        name, data = headers.get(":event-type", ""), pending[start : size - 4].decode()
        if headers.get(":message-type") != "event" or name.endswith("Exception"):
            name, data = "error", data or headers.get(":error-message", "")
        elif name == _WRAPPER:
            data = b64decode(as_text((read_object(data) or {}).get("bytes"))).decode()
        del pending[:size]
        self._read += size
        return Frame(name, data, self._read)

    @staticmethod
    def encode(name: str, data: str) -> bytes:
        if name == _WRAPPER:
            data = json.dumps({"bytes": b64encode(data.encode()).decode()})
        named = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(key), *key.encode(), _STRING]) + len(value).to_bytes(2) + value.encode()
            for key, value in named.items()
        )
        payload = data.encode()
        sizes = struct.pack(">II", _OVERHEAD + len(headers) + len(payload), len(headers))
        frame = sizes + crc32(sizes).to_bytes(4) + headers + payload
        return frame + crc32(frame).to_bytes(4)


def _text_headers(data: bytearray) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(data):
            name_end = at + 1 + data[at]
            name, kind, at = data[at + 1 : name_end].decode(), data[name_end], name_end + 1
            if kind in (_BYTES, _STRING):
                size = int.from_bytes(data[at : at + 2])
                headers[name] = data[at + 2 : at + 2 + size].decode(errors="replace")
                at += 2 + size
            else:
                at += _FIXED_SIZES[kind]
    except LookupError:
        raise ValueError("has a damaged header") from None
    return headers
