"""What is particular to the pieces of a Redis store."""

import json
import struct
import zlib
from datetime import timedelta

import pytest
from blake3 import blake3

from lmcache import LmCacheError, manage
from lmcache.stores.redis.client import Client
from tests.stores.conversations import Prefix, assert_whole, put, turns

HOUR = timedelta(hours=1)


@pytest.fixture
def prefix(redis_server, redis_url):
    return Prefix(redis_server, redis_url)


def name_of(prefix, key):
    return f"{prefix.location.partition('prefix=')[2]}{{{key}}}"


def is_entry_write(command):
    return any(str(word).endswith(":claim") for word in command[3:5])


async def test_a_long_value_and_its_pieces_are_as_the_spec_describes(prefix, redis_server):
    (entry,) = turns(1)
    await put(prefix.open(), [entry])
    value = redis_server.admin("GET", name_of(prefix, entry.key))
    magic, layout, complement, _, answer_bytes = struct.unpack_from(">4sBBdI", value)
    assert (magic, layout, complement) == (b"LMce", 2, 253)
    names = json.loads(zlib.decompress(value[34 + answer_bytes :]))["pieces"]
    assert len(prefix.contents()) == 1 + 2 * len(names) > 1
    for name in names:
        piece = zlib.decompress(redis_server.admin("GET", f"{name_of(prefix, name)}:piece"))
        assert blake3(piece).hexdigest(16) == name
        users = redis_server.admin("ZRANGE", f"{name_of(prefix, name)}:users", 0, -1)
        assert users == [bytes.fromhex(entry.key) + value[26:34]]


async def test_a_piece_expires_with_the_last_of_its_entries(prefix, redis_server):
    store = prefix.open()
    short, long, kept = (turns(3, ttl=ttl)[n] for n, ttl in enumerate((HOUR, 3 * HOUR, None)))

    def hours_left():
        names = [name for name in prefix.contents() if not name.endswith("}")]
        return {round(redis_server.admin("TTL", name) / 3600) or None for name in names}

    await put(store, [long, short])
    assert hours_left() == {3}
    await put(store, [kept])
    assert hours_left() == {None}
    await manage.remove(store, kept.key, long.key)
    assert hours_left() == {1}


async def test_a_prune_drops_the_pieces_of_entries_that_the_server_evicted(prefix):
    store, kept, evicted = prefix.open(), turns(1, "kept"), turns(1, "evicted")
    await put(store, kept)
    before = prefix.contents()
    await put(store, evicted)
    prefix.lose(name_of(prefix, evicted[0].key))
    await manage.prune(store, keep_last=5)
    assert prefix.contents() == before


async def test_a_sweep_spares_the_pieces_of_an_entry_that_is_being_written(prefix, monkeypatch):
    store, entries, send, sweeps = prefix.open(), turns(1), Client.commands, []

    def sweep_first(client, commands, name):
        if is_entry_write(commands[0]):
            sweeps.append(store._backend.sweep())
        return send(client, commands, name)

    monkeypatch.setattr(Client, "commands", sweep_first)
    await put(store, entries)
    assert sweeps
    await assert_whole(store, entries)


@pytest.mark.parametrize("arrived", [True, False])
async def test_a_write_that_seems_to_fail_keeps_its_pieces_only_if_it_arrived(
    prefix, monkeypatch, arrived
):
    store, entries, send = prefix.open(), turns(1), Client.commands

    def cut(client, commands, name):
        if not is_entry_write(commands[0]):
            return send(client, commands, name)
        if arrived:
            send(client, commands, name)
        raise ConnectionResetError("cut off")

    monkeypatch.setattr(Client, "commands", cut)
    with pytest.raises(LmCacheError, match="cut off"):
        await put(store, entries)
    monkeypatch.undo()
    if arrived:
        await assert_whole(store, entries)
    else:
        assert prefix.contents() == {}


@pytest.mark.parametrize("suffix", [":piece", ":users"])
async def test_a_stray_value_under_a_pieces_name_costs_no_entry(prefix, redis_server, suffix):
    store, entries = prefix.open(), turns(2)
    await put(store, entries[:1])
    name = min(prefix.pieces()).removesuffix(":piece") + suffix
    prefix.lose(name)
    redis_server.admin("RPUSH", name, "stray")
    await put(store, entries[1:])
    await assert_whole(store, entries[1:])
    await manage.clear(store)
    assert prefix.contents() == {}
