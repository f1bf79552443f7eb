"""An entry as one Redis value. These bytes can never change: see specs/redis.md."""

import os
import zlib
from struct import Struct
from typing import Any, NamedTuple

from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.stores import pieces
from lmcache.stores.sharing import Sharing
from lmcache.support import jsontext

_MAGIC = b"LMce"
WHOLE, SPLIT = 1, 2  # The layouts.
# The layout is followed by its complement, so that a changed byte cannot pass for a newer one.
_OPENING = Struct(">4sBB")
_FIELDS = Struct(">dIIII")
HEADER_BYTES = _OPENING.size + _FIELDS.size + 4
_WRITE_ID_BYTES = 8


class Header(NamedTuple):
    layout: int
    created_at: float
    answer_bytes: int
    answer_checksum: int
    request_bytes: int
    request_checksum: int

    @property
    def answer_end(self) -> int:
        return HEADER_BYTES + self.answer_bytes

    @property
    def size(self) -> int:
        return self.answer_end + self.request_bytes


class Packed(NamedTuple):
    """An entry's value, and the JSON of each piece that it names."""

    value: bytes
    pieces: dict[str, bytes]


def pack(entry: LmCacheEntry, sharing: Sharing | None = None, *, may_split: bool = True) -> Packed:
    """The answer comes before the request, so that a hit can fetch the start alone."""
    answer = dump_entry(entry, request=False)
    request = b"" if entry.request is None else jsontext.dump(entry.request)
    check_entry_size(len(answer) + len(request))
    split = pieces.split(entry.request, request, sharing) if may_split else None
    if split:
        # The nonce tells this write from any other, even of the same entry: see `user_of`.
        parts = {"request": split.outline, "pieces": list(split.pieces)}
        request = jsontext.dump(parts | {"nonce": os.urandom(8).hex()})
    answer, request = compress(answer), request and compress(request)
    layout = SPLIT if split else WHOLE
    header = _OPENING.pack(_MAGIC, layout, 255 - layout) + _FIELDS.pack(
        entry.created_at.timestamp(),
        len(answer),
        zlib.crc32(answer),
        len(request),
        zlib.crc32(request),
    )
    value = b"".join((header, zlib.crc32(header).to_bytes(4), answer, request))
    return Packed(value, split.pieces if split else {})


def name_of(prefix: str, key: str) -> str:
    """The braces put all the names that start with this one on one node of a cluster."""
    return f"{prefix}{{{key}}}"


def user_of(key: str, start: bytes) -> bytes:
    """A write's name among a piece's users: its key, and the checksums that end its header."""
    return bytes.fromhex(key) + start[HEADER_BYTES - _WRITE_ID_BYTES : HEADER_BYTES]


def key_and_write(user: bytes) -> tuple[str, bytes]:
    return user[:-_WRITE_ID_BYTES].hex(), user[-_WRITE_ID_BYTES:]


def may_be(user: bytes, start: bytes) -> bool:
    """Whether the value under the user's key is that write, or of a layout that cannot be told."""
    return _newer_layout(start) is not None or user_of(key_and_write(user)[0], start) == user


def compress(data: bytes) -> bytes:
    # What is this large is mostly images, on which more effort gains nothing. On prose, zlib's
    # default takes over twice as long to save a twentieth.
    return zlib.compress(data, 1 if len(data) > 2**18 else 4)


def _newer_layout(start: bytes) -> int | None:
    if len(start) >= _OPENING.size:
        magic, layout, complement = _OPENING.unpack_from(start)
        if magic == _MAGIC and layout > SPLIT and layout + complement == 255:
            return int(layout)
    return None


def header_of(start: bytes) -> Header:
    """Raises DamagedEntryError or NewerEntryError, as the functions below do."""
    if layout := _newer_layout(start):
        raise NewerEntryError(f"it has layout {layout}; upgrade lmcache to read it")
    if len(start) < HEADER_BYTES:
        raise DamagedEntryError("it is cut short")
    end = HEADER_BYTES - 4
    _verified(start[:end], int.from_bytes(start[end:HEADER_BYTES]))
    return Header(start[len(_MAGIC)], *_FIELDS.unpack_from(start, _OPENING.size))


def answer_of(header: Header, start: bytes) -> bytes:
    """The entry's JSON, without its request."""
    return decompress(_verified(start[HEADER_BYTES : header.answer_end], header.answer_checksum))


def check_whole(header: Header, value: bytes) -> None:
    if len(value) != header.size:
        raise DamagedEntryError(f"it has {len(value)} of {header.size} bytes")
    _verified(value[header.answer_end :], header.request_checksum)


def request_of(header: Header, checked_value: bytes, fetch: pieces.Fetch) -> object:
    if not header.request_bytes:
        return None
    stored = _request_part(header, checked_value)
    if header.layout == WHOLE:
        return stored
    return pieces.join(stored.get("request"), stored.get("pieces"), fetch)


def pieces_of(value: bytes) -> list[str]:
    """The names of its pieces. For a value of layout 1 its header is enough."""
    header = header_of(value)
    if header.layout == WHOLE:
        return []
    check_whole(header, value)
    return pieces.checked_names(_request_part(header, value).get("pieces"))


def _request_part(header: Header, checked_value: bytes) -> dict[str, Any]:
    try:
        stored = jsontext.load(decompress(checked_value[header.answer_end :]))
    except ValueError:
        stored = None
    if not isinstance(stored, dict):
        raise DamagedEntryError("its request is not JSON")
    return stored


def _verified(data: bytes, checksum: int) -> bytes:
    if zlib.crc32(data) != checksum:
        raise DamagedEntryError("it does not match its checksum")
    return data


def decompress(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error:
        raise DamagedEntryError("it cannot be decompressed") from None
