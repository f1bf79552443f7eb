import pytest

from lmcache.wire.framing.ndjson import Ndjson


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_lines_are_read_however_their_bytes_are_split(size):
    raw, framing = '"é\u2028a"\r\n\n2'.encode(), Ndjson()
    chunks = [*(raw[at : at + size] for at in range(0, len(raw), size)), b""]
    frames = [frame for chunk in chunks for frame in framing.feed(chunk)]
    assert frames == [("", '"é\u2028a"', len(raw) - 2), ("", "2", len(raw))]
