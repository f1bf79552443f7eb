import base64
import json
import struct
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer

from lmcache.wire.framing.aws import AwsEvents

FIRST = AwsEvents.encode("messageStart", '{"role": "é"}')


def read(raw):
    framing = AwsEvents()
    return [frame[:2] for chunk in (raw, b"") for frame in framing.feed(chunk)]


def frame(headers, payload=b""):
    sizes = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    start = sizes + crc32(sizes).to_bytes(4) + headers + payload
    return start + crc32(start).to_bytes(4)


def header(name, value):
    return bytes([len(name), *name, 7]) + len(value).to_bytes(2) + value


EVENT = header(b":message-type", b"event")


def test_botocore_reads_what_is_encoded():
    buffer = EventStreamBuffer()
    buffer.add_data(FIRST + AwsEvents.encode("chunk", "é"))
    first, wrapped = buffer
    assert (first.headers[":event-type"], first.payload) == (
        "messageStart",
        '{"role": "é"}'.encode(),
    )
    assert base64.b64decode(json.loads(wrapped.payload)["bytes"]) == "é".encode()


def test_headers_of_every_type_are_stepped_over():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 6: 2, 8: 8, 9: 16}
    odd = b"".join(bytes([1, 97 + kind, kind]) + bytes(size) for kind, size in sizes.items())
    raw = frame(odd + EVENT + header(b":event-type", b"a"), b"{}")
    buffer = EventStreamBuffer()
    buffer.add_data(raw)
    assert read(raw) == [(buffer.next().headers[":event-type"], "{}")]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (frame(header(b":message-type", b"exception"), b'{"message": "slow down"}'), "slow down"),
        (frame(header(b":message-type", b"error") + header(b":error-message", b"no")), "no"),
        (frame(b"\x01a\x63"), "damaged header"),
        (frame(EVENT, b"\xff"), "can't decode"),
        (frame(EVENT + header(b":event-type", b"chunk"), b'{"bytes": "a"}'), "base64"),
        (b"\xff" * 12, "damaged length"),
        (FIRST[:-1], "cut off"),
    ],
)
def test_an_exception_or_a_bad_frame_is_an_error_that_says_why(second, words):
    (name, _), (last, why) = read(FIRST + second)
    assert (name, last) == ("messageStart", "error") and words in why


def test_any_damaged_byte_is_an_error():
    for at in range(len(FIRST)):
        damaged = bytearray(FIRST)
        damaged[at] ^= 0x20
        assert [name for name, _ in read(bytes(damaged) + FIRST)] == ["error"]
