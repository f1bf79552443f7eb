import os
import time
from datetime import timedelta
from pathlib import Path

import pytest

import lmcache
from lmcache import CachedLm, CacheMissError, InMemoryLmCache, Role, Runtime
from tests.helpers import ask, counting_lm, files_under


def runtime(role_policy=None, **options):
    return Runtime({"solver": Role(counting_lm(), model="m", policy=role_policy)}, **options)


def status(run, **options):
    return run["solver"].complete_sync("hi", **options).cache.status


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def opened(tmp_path, **options):
    return repr(runtime(**options).store).replace(f"{tmp_path}{os.sep}", "")


@pytest.mark.parametrize(
    ("setting", "store"),
    [
        (None, "SqliteLmCache('.lmcache/lm-cache.sqlite')"),
        ("sqlite", "SqliteLmCache('.lmcache/lm-cache.sqlite')"),
        ("json", "JsonShardLmCache('.lmcache/cache')"),
        ("memory:", "InMemoryLmCache('memory:')"),
        ("mine.db", "SqliteLmCache('mine.db')"),
        ("./answers", "JsonShardLmCache('answers')"),
    ],
)
def test_the_store_setting_is_relative_to_its_file(setting, store, tmp_path, monkeypatch):
    write("lmcache.toml", f'store = "{setting}"' if setting else "")
    write("src/module.py", "")
    monkeypatch.chdir("src")
    assert opened(tmp_path) == store


def test_arguments_beat_the_environment_which_beats_the_files(tmp_path, monkeypatch):
    write("pyproject.toml", '[tool.lmcache]\nstore = "pyproject.db"')
    assert "pyproject.db" in opened(tmp_path)
    write("lmcache.toml", 'store = "own.db"\npolicy = "never"')
    assert "own.db" in opened(tmp_path) and status(runtime()) == "bypassed"
    monkeypatch.setenv("LMCACHE_STORE", "environment.db")
    monkeypatch.setenv("LMCACHE_POLICY", "REFRESH")
    assert "environment.db" in opened(tmp_path) and status(runtime()) == "refreshed"
    assert "argument.db" in opened(tmp_path, store="argument.db")
    assert status(runtime(policy="read-write")) == "hit"
    assert status(runtime("never", policy="read-write")) == "bypassed"


def test_settings_above_the_repository_do_not_apply(tmp_path, monkeypatch):
    write("lmcache.toml", 'policy = "never"')
    write("repo/.git", "")
    monkeypatch.chdir("repo")
    assert status(runtime()) == "miss"


@pytest.mark.parametrize("save", [lambda text: text.replace("\n", "\r\n"), "\ufeff{}".format])
def test_a_settings_file_as_people_save_it_is_the_same(save):
    Path("lmcache.toml").write_bytes(save('policy = "never"\n\n').encode())
    assert status(runtime()) == "bypassed"


@pytest.mark.parametrize(
    ("days", "ttl"),
    [
        ("0", timedelta(days=7)),
        ("never", None),
        ("1.5", timedelta(hours=36)),
        ("", timedelta(days=7)),
    ],
)
def test_ttl_days(days, ttl, monkeypatch):
    monkeypatch.setenv("LMCACHE_TTL_DAYS", days)
    assert runtime(store="json").store.ttl == ttl


def test_an_entry_expires_after_ttl_days(monkeypatch):
    write("lmcache.toml", "ttl_days = 1")
    assert [status(runtime()) for _ in range(2)] == ["miss", "hit"]
    tomorrow = time.time() + 24 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert status(runtime()) == "miss"


async def test_disabled_means_never_for_every_role_and_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("LMCACHE_ENABLED", "false")
    async with runtime("refresh", run_dir="run") as run:
        assert status(run, policy="read-write") == "bypassed"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("source", ["argument", "environment", "file"])
def test_offline_beats_every_role_argument_and_scope(source, monkeypatch):
    if source == "environment":
        monkeypatch.setenv("LMCACHE_POLICY", "cache-only")
    if source == "file":
        write("lmcache.toml", 'policy = "CacheOnly"')
    run = runtime("refresh", policy="cache-only" if source == "argument" else "never")
    with lmcache.scope(policy="never"), pytest.raises(CacheMissError, match='role "solver"'):
        status(run, policy="read-write")
    assert run["solver"].inner.requests == []


def test_the_environment_lets_a_project_that_is_offline_by_default_record(monkeypatch):
    write("lmcache.toml", 'policy = "cache-only"')
    monkeypatch.setenv("LMCACHE_POLICY", "read-write")
    assert status(runtime()) == "miss"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[tool.lmcache]\nmasks = ["tmp"]', "tool in .*lmcache.toml is a heading; remove it"),
        ('polcy = "never"', "unknown setting polcy in .*lmcache.toml; use policy$"),
        ('policy = "nevr"', "policy in .*lmcache.toml is 'nevr'; use one of never, read-write"),
        ("ttl_days = -1", "ttl_days in .* is -1; use a number of days"),
        ("ttl_days = true", "is True; use a number of days"),
        ("ttl_days = nan", "is nan; use a number of days"),
        ('enabled = "maybe"', "is 'maybe'; use true or false"),
        ('store = "sqlit"', 'store is .sqlit.; use "sqlite", "json", a URL, or a path'),
        ('store = "lmcache.toml"', "lmcache.toml is not a store"),
        ("policy = never", r"lmcache.toml cannot be read as TOML.*line 1"),
        ('policy = "cache-only"\nenabled = false', "cache-only but the cache is disabled"),
    ],
)
def test_a_bad_setting_names_the_value_and_the_fix(text, message, tmp_path):
    write("lmcache.toml", text)
    with pytest.raises(ValueError, match=message):
        runtime(run_dir=None if "store" in text else "run")
    assert list(files_under(tmp_path)) == ["lmcache.toml"]


@pytest.mark.parametrize(
    "table",
    [
        "[tool.lmcache-responses]",
        "[lmcache]",
        "[tool.LMCache]",
        "[[tool.lmcache]]",
        "[tool.lm_cache]",
    ],
)
def test_settings_under_a_name_like_ours_are_an_error_that_names_the_right_table(table):
    write("pyproject.toml", f'{table}\npolicy = "cache-only"')
    with pytest.raises(ValueError, match=r"policy in .* move it to \[tool.lmcache\]") as raised:
        runtime()
    assert f"under {table};" in str(raised.value)


def test_another_tools_table_about_this_package_is_left_alone():
    write("pyproject.toml", '[tool.poetry.dependencies.lmcache]\nversion = "*"\nenabled = true')
    assert status(runtime()) == "miss"


@pytest.mark.parametrize(
    "address",
    [
        '"redis://me:SECRET@127.0.0.1:6379"',
        "'rediss://:SECRET@cache.test/0'",
        "127.0.0.1:6379",
        "cache.test:6379/0",
        "me:SECRET@cache.test",
        "redis:/me:SECRET@cache.test",
        "url=redis://me:SECRET@cache.test",
    ],
)
def test_a_mistyped_address_is_an_error_and_makes_no_folder(address, monkeypatch, tmp_path):
    monkeypatch.setenv("LMCACHE_STORE", address)
    for opening in (runtime, lambda: lmcache.open_store(address)):
        with pytest.raises(ValueError, match=r"quotes away|redis://host:port") as raised:
            opening()
        assert "SECRET" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_is_named_as_the_store_keeps_everything(monkeypatch):
    assert status(runtime(store="./recordings")) == "miss"
    in_a_year = time.time() + 365 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: in_a_year)
    run = runtime(store="./recordings")
    assert (status(run), run.store.max_bytes) == ("hit", None)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("LMCACHE_TTL_DAYS", "7d")
    with pytest.raises(ValueError, match="LMCACHE_TTL_DAYS is '7d'; use a number of days"):
        runtime()


def test_a_misspelt_variable_is_an_error_and_another_projects_is_not(monkeypatch):
    monkeypatch.setenv("LMCACHE_CACHE_POLICY", "LRU")
    runtime()
    monkeypatch.setenv("LMCACHE_POLCY", "cache-only")
    with pytest.raises(ValueError, match="unknown setting LMCACHE_POLCY; use LMCACHE_POLICY"):
        runtime()


@pytest.mark.parametrize("source", ["variable", "file"])
async def test_a_bare_cache_is_offline_when_the_settings_are(source, monkeypatch):
    store = InMemoryLmCache()
    await CachedLm(counting_lm(), store).complete(ask("known"))
    if source == "variable":
        monkeypatch.setenv("LMCACHE_POLICY", "cache-only")
    else:
        Path("pyproject.toml").write_text('[tool.lmcache]\npolicy = "cache-only"')
    lm = CachedLm(counting_lm(), store, "refresh")
    assert (await lm.complete(ask("known"))).cache.status == "hit"
    with pytest.raises(CacheMissError):
        await lm.complete(ask("new"), "never")
    assert lm.inner.requests == []
