"""The key, the diff and the sketch see one and the same request."""

import base64
import json

import httpx2
import pytest
from hypothesis import given

from lmcache.cache.explain.diff import changes_between
from lmcache.cache.explain.sketch import sketch
from lmcache.cache.keys.canonical import canonical, digests_only
from lmcache.cache.keys.encoding import head, write_json
from lmcache.cache.keys.key import draft_for_request
from lmcache.cache.keys.record import digest
from lmcache.http.question import HttpQuestion
from lmcache.lm.value import to_data
from lmcache.wire.fields import as_objects
from lmcache.wire.marks import Rounded
from tests import strategies
from tests.http.helpers import CHAT, CONTENTS, GEMINI, chat
from tests.http.test_keys import chat_tools, gemini_tools, messages_tools, responses_tools


def decode_media(holder):
    for part in as_objects(holder.get("content")):
        decode_media(part)
        if part["type"] in ("image", "document"):
            part["data"] = base64.b64decode(part["data"])


@given(strategies.requests)
def test_the_fast_writer_hashes_the_canonical_request(request):
    form = canonical(to_data(request))
    # A record is JSON, so it has base64 for bytes. A neutral key has its own tag for these numbers.
    for message in form["messages"]:
        decode_media(message)
    out = []
    write_json(out, ("lmcache-key-1", "lm", "", "f", form))
    for place, piece in enumerate(out):
        if isinstance(piece, Rounded):
            out[place - 1] = head(b"d", len(piece))
    draft = draft_for_request("f", request, "")
    assert draft.digest() == type(draft)(b"".join(out[1:])).digest()


def question(path, body):
    asked = HttpQuestion(httpx2.Request("POST", f"http://127.0.0.1{path}"), ())
    asked.read_body(json.dumps(body).encode())
    return asked


def configured(**config):
    return CONTENTS | {"generationConfig": config}


AB, BA = {"a": 1, "b": 2}, {"b": 2, "a": 1}
SPELLINGS = [
    *(
        [
            tools("xy", "xy", AB, AB),
            tools("pq", "pq", AB, AB),
            tools("xy", "yx", AB, AB),
            tools("xx", "xx", AB, AB),
            tools("pp", "pp", AB, AB),
            tools("xy", "xy", BA, AB),
            tools("xy", "xy", AB, BA),
        ]
        for tools in (chat_tools, responses_tools, messages_tools, gemini_tools)
    ),
    [(GEMINI, configured(temperature=each)) for each in (1, 1.0, 1 + 1e-12, 0.5, True)],
    [(GEMINI, configured(topK=each)) for each in (1, 1.0)],
    [(CHAT, each) for each in (chat(), chat(stream=False), chat(x=AB), chat(x=BA))],
    [
        (CHAT, chat(x={"properties": each}))
        for each in (AB, BA, {"properties": AB}, {"properties": BA})
    ],
]


@pytest.mark.parametrize("spellings", SPELLINGS)
def test_two_requests_have_a_diff_exactly_when_their_keys_differ(spellings):
    questions = [question(*each) for each in spellings]
    for one in questions:
        for other in questions:
            share_a_key = one.draft("").digest() == other.draft("").digest()
            assert share_a_key == (changes_between(one.record(0), other.record(0)) == [])
            if share_a_key:
                assert digests_only(one.record(0)) == digests_only(other.record(0))


def test_a_diff_names_only_what_the_key_sees():
    def asked(ids, temperature, **more):
        path, body = gemini_tools(ids, ids, AB, AB)
        config = {"generationConfig": {"temperature": temperature}}
        return question(path, body | config | more).record(0)

    assert sketch(asked("xy", 1)) == sketch(asked("pq", 1.0))
    (change,) = changes_between(asked("xy", 1), asked("pq", 1.0, cachedContent="c"))
    assert change.path == ("body", "cachedContent")


def test_the_first_releases_digest_of_a_whole_temperature_is_not_blamed():
    record = question(CHAT, chat(temperature=0)).record(0)
    stored = digests_only(record)
    stored["body"]["temperature"] = digest(0)
    assert changes_between(stored, record) == []
