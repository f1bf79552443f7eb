import sqlite3
from contextlib import closing

from lmcache import SqliteLmCache, manage
from tests.manage.helpers import aged, put


async def test_no_write_can_start_while_the_log_is_copied_into_the_file(monkeypatch, tmp_path):
    connect, could_write, automatic = sqlite3.connect, [], set()

    class Watched(sqlite3.Connection):
        def execute(self, statement, *parameters):
            if statement == "BEGIN IMMEDIATE":
                automatic.update(super().execute("PRAGMA wal_autocheckpoint").fetchone())
            if "wal_checkpoint" in statement:
                with closing(connect("cache.sqlite", timeout=0)) as other:
                    try:
                        could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                    except sqlite3.OperationalError:
                        could_write.append(False)
            return super().execute(statement, *parameters)

    def connect_and_watch(name, **options):
        is_ours = tmp_path.name in name  # An earlier test's store may be collected and closed.
        return connect(name, **options, factory=Watched if is_ours else sqlite3.Connection)

    monkeypatch.setattr(sqlite3, "connect", connect_and_watch)
    async with SqliteLmCache("cache.sqlite", max_bytes=2**20) as store:
        await put(store, *(aged(str(number), 0, "x" * 50_000) for number in range(10)))
        while_writing = len(could_write)
        await manage.prune(store, keep_last=1)
    assert 0 < while_writing < len(could_write) and not any(could_write) and automatic == {0}
