"""An entry as one Redis value. These bytes can never change: see specs/redis.md."""

import zlib
from struct import Struct
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.support import jsontext

_MAGIC = b"LMce"
_LAYOUT = 1
# The layout is followed by its complement, so that a changed byte cannot pass for a newer one.
_OPENING = Struct(">4sBB")
_FIELDS = Struct(">dIIII")
HEADER_BYTES = _OPENING.size + _FIELDS.size + 4


class Header(NamedTuple):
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


def pack(entry: LmCacheEntry) -> bytes:
    """The answer comes before the request, so that a hit can fetch the start alone."""
    answer = dump_entry(entry, request=False)
    request = b"" if entry.request is None else jsontext.dump(entry.request)
    check_entry_size(len(answer) + len(request))
    answer, request = _compress(answer), request and _compress(request)
    header = _OPENING.pack(_MAGIC, _LAYOUT, 255 - _LAYOUT) + _FIELDS.pack(
        entry.created_at.timestamp(),
        len(answer),
        zlib.crc32(answer),
        len(request),
        zlib.crc32(request),
    )
    return b"".join((header, zlib.crc32(header).to_bytes(4), answer, request))


def _compress(data: bytes) -> bytes:
    # What is this large is mostly images, on which more effort gains nothing.
    return zlib.compress(data, 1 if len(data) > 2**20 else 6)


def header_of(start: bytes) -> Header:
    """Raises DamagedEntryError or NewerEntryError, as the functions below do."""
    if len(start) >= _OPENING.size:
        magic, layout, complement = _OPENING.unpack_from(start)
        if magic == _MAGIC and layout > _LAYOUT and layout + complement == 255:
            raise NewerEntryError(f"it has layout {layout}; upgrade lmcache to read it")
    if len(start) < HEADER_BYTES:
        raise DamagedEntryError("it is cut short")
    end = HEADER_BYTES - 4
    _verified(start[:end], int.from_bytes(start[end:HEADER_BYTES]))
    return Header._make(_FIELDS.unpack_from(start, _OPENING.size))


def answer_of(header: Header, start: bytes) -> bytes:
    """The entry's JSON, without its request."""
    return _decompress(_verified(start[HEADER_BYTES : header.answer_end], header.answer_checksum))


def check_whole(header: Header, value: bytes) -> None:
    if len(value) != header.size:
        raise DamagedEntryError(f"it has {len(value)} of {header.size} bytes")
    _verified(value[header.answer_end :], header.request_checksum)


def request_of(header: Header, checked_value: bytes) -> object:
    if not header.request_bytes:
        return None
    try:
        return jsontext.load(_decompress(checked_value[header.answer_end :]))
    except ValueError:
        raise DamagedEntryError("its request is not JSON") from None


def _verified(data: bytes, checksum: int) -> bytes:
    if zlib.crc32(data) != checksum:
        raise DamagedEntryError("it does not match its checksum")
    return data


def _decompress(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error:
        raise DamagedEntryError("it cannot be decompressed") from None
