"""What is particular to the pieces of a JSON store."""

import json
import os

import pytest
from blake3 import blake3

from lmcache import LmCacheEntry, LmCacheError, manage
from lmcache.stores.json import files
from lmcache.stores.json.backend import JsonBackend
from tests.helpers import ask, entry_for
from tests.stores.conversations import Folder, assert_whole, noise, put, turns


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "shards")


def file_of(folder, entry):
    return folder.location / entry.key[:2] / f"{entry.key}.json"


async def test_a_long_entry_shows_its_answer_and_newest_turn_and_names_its_pieces(folder):
    entry = turns(3)[-1]
    await put(folder.open(), [entry])
    contents = folder.contents()
    for content in contents.values():
        assert content.decode() == json.dumps(json.loads(content), indent=2) + "\n"
    text = file_of(folder, entry).read_text()
    assert "answer 2" in text and noise(("", 2), 1000) in text and len(text) < 6000
    digests = {name: blake3(contents[name]).hexdigest(16) for name in folder.pieces()}
    assert all(name == f"request-pieces/{digest}.json" for name, digest in digests.items())
    assert sorted(json.loads(text)["pieces"]) == sorted(digests.values())
    with pytest.raises(LmCacheError, match="format 2"):  # As to a reader that knows no pieces.
        LmCacheEntry.from_bytes(text.encode())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2).encode() + b"\n",
        lambda text: json.dumps(json.loads(text)).encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "sorted", "one line"],
)
async def test_files_as_an_editor_saves_them_are_whole_and_keep_their_pieces(folder, save):
    store, entries = folder.open(), turns(2)
    await put(store, entries)
    for name, content in folder.contents().items():
        (folder.location / name).write_bytes(save(content.decode()))
    await manage.remove(store, entries[0].key)
    assert (await store.get(entries[1].key)).response.text == "answer 1"
    assert (await store.read(entries[1].key)).request == entries[1].request


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b'"version": 2', b'"version": 3'),
        lambda data: b"<<<<<<< ours\n%b=======\n%b>>>>>>> theirs\n" % (data, data),
    ],
    ids=["newer", "in mid-merge"],
)
async def test_a_file_that_cannot_be_read_keeps_its_pieces(folder, change):
    store, entries = folder.open(), turns(2)
    await put(store, entries)
    file = file_of(folder, entries[1])
    original = file.read_bytes()
    file.write_bytes(change(original))
    assert await store.get(entries[1].key) is None
    await manage.remove(store, entries[0].key)
    file.write_bytes(original)
    await assert_whole(store, entries[1:])


async def test_a_piece_that_is_taken_up_just_after_it_was_judged_unused_stays(folder, monkeypatch):
    store, (first, second) = folder.open(), turns(2)
    await put(store, [first])
    judge, writer = JsonBackend._unused_among, folder.open()._backend

    def judge_and_then_write(backend, names):
        unused = judge(backend, names)
        monkeypatch.undo()
        writer.save(second.key, second, False)
        return unused

    monkeypatch.setattr(JsonBackend, "_unused_among", judge_and_then_write)
    await store.delete(first.key)
    await assert_whole(store, [second])


async def test_a_sweep_spares_the_pieces_of_an_entry_that_is_being_written(folder, monkeypatch):
    store, entries, link = folder.open(), turns(1), files.link
    monkeypatch.setattr(files, "link", lambda *paths: store._backend.sweep() or link(*paths))
    await put(store, entries)
    await assert_whole(store, entries)


async def test_an_answer_is_stored_whole_if_its_pieces_cannot_be(folder):
    store, entries = folder.open(), turns(1)
    await put(store, [entry_for(ask())])
    (folder.location / "request-pieces").write_text("a file of the user's")
    await put(store, entries)
    await assert_whole(store, entries)


async def test_a_piece_that_a_power_cut_left_short_is_written_again(folder):
    store, entries = folder.open(), turns(2)
    await put(store, entries[:1])
    for name in folder.pieces():
        os.truncate(folder.location / name, 10)
    await put(store, entries[1:])
    await assert_whole(store, entries)
