import os
import stat
import subprocess
from datetime import timedelta

import pytest

from lmcache import (
    CachedLm,
    CacheMissError,
    InMemoryLmCache,
    JsonShardLmCache,
    LmCacheFailure,
    SqliteLmCache,
    open_store,
)
from tests.helpers import ask, counting_lm, entry_for, files_under, keys_of

ON_DISK = ["deep/cache.sqlite", "deep/shards"]


def write_one(store):
    CachedLm(counting_lm(), store, on_error="raise").complete_sync(ask())


@pytest.mark.parametrize(
    ("location", "kind"),
    [
        ("memory:", InMemoryLmCache),
        ("a.sqlite", SqliteLmCache),
        ("a/b.DB", SqliteLmCache),
        ("folder", JsonShardLmCache),
        ("runs/v1.2", JsonShardLmCache),
    ],
)
def test_open_store_picks_by_the_location(location, kind):
    assert type(open_store(location)) is kind


def test_each_store_has_its_default_life_and_size():
    stores = [InMemoryLmCache(), JsonShardLmCache("a"), JsonShardLmCache.open_repo()]
    stores += [SqliteLmCache("a"), SqliteLmCache.open_workspace(), SqliteLmCache.open_run_dir("a")]
    assert [(store.ttl, store.max_bytes) for store in stores] == [
        (None, 256 * 2**20),
        (timedelta(days=30), 2**30),
        (timedelta(days=7), 2**30),
        *[(None, None)] * 3,
    ]


@pytest.mark.parametrize("name", ON_DISK)
async def test_nothing_is_created_before_the_first_write(name, tmp_path):
    async with open_store(name) as store:
        lm = CachedLm(counting_lm(), store, on_error="raise")
        await lm.complete(ask(), "read-only")
        with pytest.raises(CacheMissError):
            await lm.complete(ask(), "cache-only")
        assert await keys_of(store) == [] and not await store.delete(lm.key_for(ask()))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ON_DISK)
@pytest.mark.parametrize("policy", ["read-only", "cache-only"])
async def test_policies_that_do_not_write_change_no_byte(name, policy, tmp_path):
    async with open_store(name) as store:
        await CachedLm(counting_lm(), store).complete(ask())
    before = files_under(tmp_path)
    async with open_store(name) as store:
        assert (await CachedLm(counting_lm(), store, policy).complete(ask())).cache.status == "hit"
    assert files_under(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="it checks POSIX modes")
@pytest.mark.parametrize("name", ON_DISK)
def test_new_files_are_private_to_their_owner(name, tmp_path):
    store = open_store(name)
    write_one(store)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o600, 0o700}


@pytest.mark.parametrize("name", ["we ird?#%41'\".sqlite", "é *[a]{b} %s"])
async def test_a_path_is_only_a_path(name, tmp_path):
    async with open_store(name) as store:
        write_one(store)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert len(await keys_of(open_store(name))) == 1


def test_a_store_stays_where_it_was_when_the_working_folder_changes(tmp_path, monkeypatch):
    store = open_store("cache.sqlite")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    write_one(store)
    assert (tmp_path / "cache.sqlite").exists()


@pytest.mark.parametrize(
    ("markers", "root"),
    [
        (["a/.git/HEAD", "a/b/pyproject.toml"], "a"),
        (["a/b/.git", "a/.git/HEAD"], "a/b"),
        (["a/pyproject.toml"], "a"),
        ([], "a/b/c"),
    ],
)
def test_the_workspace_is_at_the_repo_root(markers, root, tmp_path):
    (tmp_path / "a/b/c").mkdir(parents=True)
    for marker in markers:
        (tmp_path / marker).parent.mkdir(exist_ok=True)
        (tmp_path / marker).touch()
    write_one(SqliteLmCache.open_workspace("a/b/c"))
    write_one(JsonShardLmCache.open_repo("a/b/c"))
    names = {path.name for path in (tmp_path / root / ".lmcache").iterdir()}
    assert {"lm-cache.sqlite", "cache"} <= names


@pytest.mark.parametrize("opened", [SqliteLmCache.open_workspace, JsonShardLmCache.open_repo])
def test_the_workspace_ignores_itself(opened):
    subprocess.run(["git", "init", "-q"], check=True)
    write_one(opened())
    assert os.path.isdir(".lmcache")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_a_run_dir_has_its_own_database(tmp_path):
    write_one(SqliteLmCache.open_run_dir("runs/1"))
    assert (tmp_path / "runs/1/lm-cache.sqlite").exists()


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("a.sqlite", {"ttl": timedelta(days=-1)}, r"ttl is .*days=-1.*; give a positive timedelta"),
        ("folder", {"ttl": 30}, "ttl is 30; give a positive timedelta"),
        ("memory:", {"max_bytes": 0}, "max_bytes is 0; give a positive whole number"),
        ("postgres://me:SECRET@host/db", {}, "^no store has the scheme postgres://; use [^S]*$"),
        ("notes", {}, "notes is not a store, nor an export in UTF-8; use"),
        ("export.jsonl", {}, "export.jsonl is not a store, and there is no such export; use"),
        ("", {}, "path is ''; give the path"),
    ],
)
def test_bad_input_names_the_value_and_the_fix(location, options, message, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match=message):
        open_store(location, **options)
    assert files_under(tmp_path) == {"notes": b"mine"}


@pytest.mark.parametrize(
    ("kind", "path", "message"),
    [
        (JsonShardLmCache, "folder/notes", "notes: this is a file, and a JSON store is a folder"),
        (SqliteLmCache, "folder", "folder: this is a folder, and a SQLite store is a file"),
        (SqliteLmCache, "folder/notes", "notes: file is not a database; give the cache another"),
    ],
)
@pytest.mark.parametrize("policy", ["read-write", "refresh"])
def test_a_path_that_is_something_else_is_left_alone(kind, path, message, policy, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/notes").write_text("my notes\n" * 100)
    before = files_under(tmp_path)
    with pytest.raises(LmCacheFailure, match=message):
        CachedLm(counting_lm(), kind(path), policy, on_error="raise").complete_sync(ask())
    assert files_under(tmp_path) == before


async def test_a_closed_store_can_be_used_again(store):
    entry = entry_for(ask())
    await store.put(entry.key, entry)
    await store.aclose()
    assert (await store.get(entry.key)).response == entry.response


@pytest.mark.parametrize("looks", [1, 2])
def test_a_folder_that_another_worker_makes_while_it_is_opened_is_a_store(looks, monkeypatch):
    stat_of, left = os.stat, [looks]

    def stat_then_make(path, **options):
        try:
            return stat_of(path, **options)
        finally:
            left[0] -= str(path).endswith("shards")
            if left == [0]:
                left[0] = -1
                os.mkdir("shards")

    monkeypatch.setattr(os, "stat", stat_then_make)
    assert type(open_store("shards")) is JsonShardLmCache
