import pytest

from lmcache.wire.framing.sse import Sse


def frames(raw, size):
    framing = Sse()
    chunks = [*(raw[at : at + size] for at in range(0, len(raw), size)), b""]
    return [frame for chunk in chunks for frame in framing.feed(chunk)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 2, 1000])
def test_events_are_read_however_their_bytes_are_split(newline, size):
    raw = ": hi\n\nevent: a\ndata: é\u2028\ndata:2\n\ndata: [DONE]".replace("\n", newline).encode()
    first, last = frames(raw, size)
    assert (first[:2], last) == (("a", "é\u2028\n2"), ("", "[DONE]", len(raw)))
    assert raw[first.end :].lstrip(b"\n") == b"data: [DONE]"


def test_an_encoded_event_reads_back():
    raw = Sse.encode("a", "one\ntwo")
    assert frames(raw, 1000) == [("a", "one\ntwo", len(raw))]
