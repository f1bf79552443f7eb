import gzip
import json
import tracemalloc
import zlib

import httpx2
import pytest

from lmcache.wire.bodies import BodyTooLargeError, decompressed, described
from tests.http.helpers import status
from tests.wire.exchanges import EXCHANGES
from tests.wire.helpers import client_for

EXCHANGE = EXCHANGES["completions"]
BODY = json.dumps(EXCHANGE.request).encode()


def post(client, content, coding):
    return client.post(EXCHANGE.url, content=content, headers={"content-encoding": coding})


@pytest.mark.parametrize(
    ("coding", "compress"), [("GZIP", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_sent_as_it_came_and_shares_the_plain_ones_entry(coding, compress):
    client, packed = client_for(EXCHANGE.chunks, EXCHANGE.headers), compress(BODY)
    post(client, packed, coding)
    assert status(client.post(EXCHANGE.url, content=BODY)) == "hit"
    (sent,) = client.sent
    assert (sent.content, sent.headers["content-encoding"]) == (packed, coding)


@pytest.mark.parametrize(
    ("content", "coding", "reason"),
    [
        (gzip.compress(BODY, mtime=0)[:-5], "gzip", "body is not valid gzip"),
        (gzip.compress(BODY, mtime=0) * 2, "gzip", "body is not valid gzip"),
        (BODY, "deflate", "body is not valid deflate"),
        (b"\x28\xb5\x2f\xfd", "zstd", "body is compressed, and not with gzip or deflate"),
    ],
)
def test_a_body_that_cannot_be_expanded_passes_through_with_the_reason(content, coding, reason):
    client = client_for(EXCHANGE.chunks, EXCHANGE.headers)
    assert post(client, content, coding).headers["x-lmcache-reason"] == reason
    assert client.sent[0].content == content


def test_a_bomb_is_refused_in_a_small_part_of_the_limit():
    limit = 32 * 2**20
    bomb = gzip.compress(bytes(limit + 1), 1)
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLargeError, match="expands to more than 32 MiB"):
            decompressed(bomb, "gzip", limit)
        assert tracemalloc.get_traced_memory()[1] < limit / 4
    finally:
        tracemalloc.stop()
    assert len(decompressed(bomb, "gzip", limit + 1)) == limit + 1


def form(data=b"\xff\r\n--\r\n", name="a.wav", kind="audio/wav", **fields):
    request = httpx2.Request("POST", "http://x", data=fields, files={"file": (name, data, kind)})
    return request.read(), request.headers["content-type"]


def test_a_form_is_described_by_all_of_it_but_its_boundary():
    assert form() != form() and described(*form()) == described(*form())
    assert described(*form(model="é", at=["1", "2"]))[1].items() >= {"model": "é"}.items()
    content, content_type = form()
    forms = [form(), form(b"\xff\r\n--\r"), form(name="a.mp3"), form(kind="audio/mp3")]
    forms += [form(at="1"), form(at=["1", "2"]), form(at=["2", "1"]), form(at=b"\xff")]
    forms += [(content[:-9], content_type), (content + b"x", content_type), (content, "a/b")]
    assert len({repr(described(*each)) for each in forms}) == len(forms)


def test_the_transport_answers_a_bomb_with_a_413(monkeypatch):
    monkeypatch.setattr("lmcache.http.question.MAX_REQUEST_BYTES", 2**20)
    client = client_for(EXCHANGE.chunks, EXCHANGE.headers)
    response = post(client, gzip.compress(bytes(2**21)), "gzip")
    assert (response.status_code, client.sent) == (413, [])
    assert "expands to more than 1 MiB" in response.text
