import os
import sqlite3
from contextlib import closing

import pytest

from lmcache import LmCacheError, SqliteLmCache
from lmcache.stores.sqlite import busy
from tests.manage.helpers import aged, put


class Crowd:
    """Stands for the `time` module, while another writer never lets go between its commits."""

    now = 1000.0

    def __init__(self, writer, seconds):
        self._writer, self._until = writer, self.now + seconds
        writer.execute("BEGIN IMMEDIATE")

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += 1
        os.utime("cache.sqlite-wal", (self.now, self.now))  # As a commit in that second would.
        if self.now >= self._until:
            self._writer.rollback()


async def test_a_lock_that_is_only_crowded_is_waited_for_longer_but_not_for_ever(monkeypatch):
    store = SqliteLmCache("cache.sqlite")
    await put(store, aged("first"))
    with closing(sqlite3.connect("cache.sqlite", check_same_thread=False)) as other:
        monkeypatch.setattr(busy, "time", Crowd(other, 20))
        (entry,) = await put(store, aged("crowded"))
        monkeypatch.setattr(busy, "time", crowd := Crowd(other, 1000))
        with pytest.raises(LmCacheError, match="locked"):
            await put(store, aged("crowded out"))
    assert await store.read(entry.key) == entry and 30 <= crowd.now - Crowd.now < 45
