import json

import pytest

from lmcache import CachedLm, JsonShardLmCache
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, files_under


@pytest.fixture
def recorded(tmp_path):
    """The file of one recorded answer."""
    key = replay(ScriptedLm(["naïve 😀\nanswer"], delay=0.001)).cache.key
    return tmp_path / "shards" / key[:2] / f"{key}.json"


def replay(inner=None):
    return CachedLm(inner or counting_lm(), JsonShardLmCache("shards")).complete_sync(ask())


def edit(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_bytes()))))


def test_an_entry_is_one_indented_utf8_file_and_nothing_else(recorded, tmp_path):
    assert list(files_under(tmp_path)) == [recorded.relative_to(tmp_path).as_posix()]
    text = recorded.read_bytes().decode()
    assert text == json.dumps(json.loads(text), indent=2, ensure_ascii=False) + "\n"
    assert list(json.loads(text)) == [
        *("version", "key", "created_at", "ttl", "provider", "fingerprint", "model", "role"),
        *("namespace", "format", "cost", "response", "request"),
    ]


def test_a_hit_changes_no_file(recorded, tmp_path):
    before = files_under(tmp_path), recorded.stat().st_mtime_ns
    assert replay().cache.status == "hit"
    assert (files_under(tmp_path), recorded.stat().st_mtime_ns) == before


def test_an_answer_may_be_edited_by_hand(recorded):
    recorded.write_bytes(recorded.read_bytes().replace("naïve".encode(), b"edited"))
    assert replay().value.text == "edited 😀\nanswer"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text}\n\n".encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2).encode() + b"\n",
        lambda text: json.dumps(json.loads(text), indent="\t").encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "no last newline", "blank lines", "sorted", "tabs"],
)
def test_a_file_as_an_editor_saves_it_still_hits(recorded, save):
    recorded.write_bytes(save(recorded.read_bytes().decode()))
    assert replay().value.text == "naïve 😀\nanswer"


def test_a_hit_never_parses_the_request(recorded):
    recorded.write_bytes(recorded.read_bytes().replace(b'"role": "user"', b'"role": ?'))
    assert replay().cache.status == "hit"


def test_a_file_under_another_keys_name_is_never_served(recorded):
    edit(recorded, lambda entry: entry | {"key": "0" * 64})
    assert [replay().cache.status for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize("policy", ["read-write", "refresh"])
def test_an_entry_of_a_newer_format_is_a_miss_and_is_left_as_it_is(recorded, policy):
    edit(recorded, lambda entry: entry | {"version": 2})
    before = recorded.read_bytes()
    result = CachedLm(counting_lm(), JsonShardLmCache("shards"), policy).complete_sync(ask())
    assert result.value.text == "answer 1" and "newer format" in result.cache.reason
    assert recorded.read_bytes() == before


def test_eviction_touches_only_files_of_the_layout(tmp_path):
    others = ["README.md", "ab/notes.json", f"ab/{'c' * 64}.json", f"zz/{'a' * 64}.json", ".hidden"]
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    lm = CachedLm(counting_lm(), JsonShardLmCache(tmp_path, max_bytes=5000))
    for number in range(30):
        lm.complete_sync(ask(str(number)))
    files = files_under(tmp_path)
    assert len(files) < 30 and [files[name] for name in others] == [b"mine"] * len(others)
