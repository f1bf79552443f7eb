"""Conversations that are long enough to be stored in pieces, and a look at a store's raw bytes."""

import random

from lmcache import LmRequest, Message, open_store
from tests.helpers import entry_for, files_under


def noise(seed, size):
    return random.Random(str(seed)).randbytes(size // 2).hex()


def turns(count, topic="", size=1000, opening=40_000, **fields):
    """The entries of one conversation, whose first message is long."""
    messages, entries = [Message.user(noise(topic, opening))], []
    for number in range(count):
        messages.append(Message.user(noise((topic, number), size)))
        entries.append(
            entry_for(LmRequest(model="m", messages=messages), f"answer {number}", **fields)
        )
    return entries


async def put(store, entries):
    for entry in entries:
        await store.put(entry.key, entry)


async def assert_whole(store, entries):
    for entry in entries:
        assert (await store.read(entry.key)).to_bytes() == entry.to_bytes()


class Folder:
    def __init__(self, path):
        self.location = path

    def open(self, **options):
        return open_store(self.location, **{"ttl": None} | options)

    def contents(self):
        return files_under(self.location)

    def size(self):
        return sum(map(len, self.contents().values()))

    def pieces(self):
        return {name for name in self.contents() if name.startswith("request-pieces/")}

    def lose(self, name):
        (self.location / name).unlink()


class Prefix(Folder):
    def __init__(self, server, url):
        self.location, self._server = url, server

    def contents(self):
        names = self._server.admin("KEYS", self.location.partition("prefix=")[2] + "*")
        dump = "local all = {} for i, k in ipairs(KEYS) do all[i] = redis.call('DUMP', k) end"
        values = self._server.admin("EVAL", f"{dump} return all", len(names), *names)
        return dict(zip(map(bytes.decode, names), values, strict=True))

    def pieces(self):
        return {name for name in self.contents() if name.endswith(":piece")}

    def lose(self, name):
        self._server.admin("DEL", name)
