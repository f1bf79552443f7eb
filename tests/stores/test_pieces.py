"""Cutting a long request into pieces, and joining it again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmcache.cache.errors import DamagedEntryError
from lmcache.stores import pieces
from lmcache.support import jsontext
from tests.stores.conversations import noise
from tests.strategies import texts

NAME = "a" * 32

_long_texts = st.lists(texts | st.just("\n") | st.just(NAME), max_size=12).map("".join)
_names = texts | st.sampled_from(["lmcache:list", "lmcache:text", "lmcache:", "pieces"])
_values = st.recursive(
    st.none() | st.integers() | st.floats() | _long_texts,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(_names, inner, max_size=5),
    max_leaves=25,
)


def split(request):
    return pieces.split(request, jsontext.dump(request))


def joined(outline, stored):
    outline = jsontext.load(jsontext.dump(outline))
    return pieces.join(outline, list(stored), lambda names: map(stored.get, names))


@given(st.lists(_values, max_size=4))
def test_any_request_is_joined_as_it_was(values):
    with pytest.MonkeyPatch.context() as patch:  # So that small values are cut as large ones are.
        for name, size in {
            "WHOLE_REQUEST_BYTES": 0,
            "_LONG_VALUE_BYTES": 16,
            "_SHORTEST_RUN": 4,
            "_BYTES_PER_CUT": 16,
            "_LONGEST_RUN": 48,
            "_MOST_FIELDS": 2,
        }.items():
            patch.setattr(pieces, name, size)
        request = {"system": "a line that is cut up\n" * 3, "messages": values}
        cut = split(request)
    if cut is None:
        assert b'"lmcache:' in jsontext.dump(request)
    else:
        assert jsontext.dump(joined(*cut)) == jsontext.dump(request)


@pytest.mark.parametrize(
    "request_of",
    [
        lambda turns: {"messages": [{"content": each} for each in turns]},
        lambda turns: {"messages": [f"It is {len(turns)} o'clock.", *turns]},
        lambda turns: {"messages": turns[-200:]},
        lambda turns: {"prompt": "\n".join(turns)},
        lambda turns: {"prompt": " ".join(turns)},
        lambda turns: {"body": {"files": {str(n): each for n, each in enumerate(turns)}}},
    ],
    ids=["turns", "changing system prompt", "sliding window", "lines", "one line", "fields"],
)
def test_one_more_turn_adds_little_whatever_the_requests_shape(request_of):
    turns = [noise(number, 1000) for number in range(321)]
    known, added = set(split(request_of(turns[:300])).pieces), 0
    for count in range(301, 321):
        outline, made = split(request_of(turns[:count]))
        added += len(jsontext.dump(outline)) + sum(len(made[name]) for name in made.keys() - known)
        known |= made.keys()
    assert added / 20 < 25_000  # Of 300,000.


@pytest.mark.parametrize(
    "piece",
    [None, b"", b"7", b'[{"lmcache:list": ["%b"]}]' % NAME.encode(), b'[{"lmcache:list": ["b"]}]'],
    ids=["missing", "empty", "a number", "names itself", "names another"],
)
def test_a_bad_piece_is_damage(piece):
    with pytest.raises(DamagedEntryError, match="piece"):
        joined({"messages": {"lmcache:list": [NAME]}}, {NAME: piece})


def test_a_name_that_is_not_a_digest_is_never_fetched():
    with pytest.raises(DamagedEntryError, match="not a list of names"):
        pieces.join({}, ["../notes"], pytest.fail)
