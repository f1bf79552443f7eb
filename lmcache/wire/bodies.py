"""Bodies as entries keep them: a request's as JSON data, and a reply's as text."""

import json
import zlib
from collections.abc import Mapping
from email.message import Message
from email.parser import HeaderParser
from typing import NoReturn

from blake3 import blake3
from pydantic_core import from_json

from lmcache.wire.fields import Json

# zlib's window sizes, which also select the header and the checksum.
CODINGS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
CHARSET_HEADER = "x-lmcache-charset"  # Marks a binary reply, stored as a character for each byte.
_STEP = 2**20
_MOST_PARTS = 1000


class BodyTooLargeError(Exception):
    """A compressed body expands past the limit."""


def reply_bytes(body: str, headers: Mapping[str, object]) -> bytes:
    """What a stored reply was sent as."""
    return body.encode("latin-1" if CHARSET_HEADER in headers else "utf-8", "replace")


def decompressed(content: bytes, coding: str, limit: int) -> bytes | None:
    """None if it is damaged. It is measured before any of it is kept, as it may be a bomb."""
    stream, size = zlib.decompressobj(CODINGS[coding]), 0
    try:
        for start in range(0, len(content), _STEP):
            rest = content[start : start + _STEP]
            while piece := stream.decompress(rest, _STEP):
                rest, size = stream.unconsumed_tail, size + len(piece)
                if size > limit:
                    raise BodyTooLargeError(
                        f"the request's {coding} body expands to more than {limit >> 20} MiB"
                    )
            if stream.unused_data:  # What follows its end would be left out of the key.
                return None
        return zlib.decompress(content, CODINGS[coding], size)
    except zlib.error:
        return None


def json_object(content: bytes) -> Json | None:
    try:
        try:
            body = from_json(content, allow_inf_nan=False)
        except ValueError:  # The quicker parser refuses lone surrogates, which JavaScript sends.
            body = json.loads(content.decode(), parse_constant=_refuse)
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def described(content: bytes, content_type: str) -> tuple[str, Json]:
    """Any body: what kind it is, and data that differs whenever it does.

    A JSON object is itself, a multipart form is its fields, and all else is a size and a digest.
    """
    if (body := json_object(content)) is not None:
        return "application/json", body
    header = Message()
    header["content-type"] = content_type
    boundary = header.get_content_type() == "multipart/form-data" and header.get_boundary()
    if boundary and (fields := _form(content, boundary.encode(errors="replace"))) is not None:
        return "multipart/form-data", fields  # Without the boundary, which is random.
    return f"bytes of {content_type or 'no stated type'}", _digested(content)


def _form(content: bytes, boundary: bytes) -> Json | None:
    before, *parts = (b"\r\n" + content).split(b"\r\n--" + boundary, _MOST_PARTS)
    if before or not parts or parts.pop() not in (b"--", b"--\r\n"):
        return None
    fields: dict[str, list[object]] = {}
    for part in parts:
        head, blank_line, data = part.partition(b"\r\n\r\n")
        headers = HeaderParser().parsestr(head.decode("latin-1").lstrip())
        name = headers.get_param("name", header="content-disposition")
        if not blank_line or not isinstance(name, str):
            return None
        about = {key.lower(): value for key, value in headers.items()}
        del about["content-disposition"]
        if (filename := headers.get_filename()) is not None:
            fields.setdefault(name, []).append({"filename": filename} | about | _digested(data))
        elif (text := data.decode(errors="replace")).encode() == data:
            fields.setdefault(name, []).append(about | {"text": text} if about else text)
        else:
            fields.setdefault(name, []).append(about | _digested(data))
    return {name: values if values[1:] else values[0] for name, values in fields.items()}


def _digested(data: bytes) -> Json:
    return {"bytes": len(data), "blake3": blake3(data).hexdigest()}
