import shlex
from pathlib import Path

import pytest

from tests.cli.commands import fill
from tests.helpers import files_under
from tests.manage.helpers import aged
from tests.redis_server import RedisServer

COMPLAINTS = {
    "prune --yes --older-than 7": "--older-than is '7'; give a number and h, d, w or y",
    "prune --yes --older-than 7m": "--older-than is '7m'",
    "prune --yes --older-than=-1d": "--older-than is '-1d'",
    "prune --yes --older-than ''": "--older-than is ''",
    "prune --yes --max-size 500": "--max-size is '500'; give a number and a unit",
    "prune --yes --keep-last many": "--keep-last",
    "prune --yes --keep-last -1": "--keep-last",
    "prune --yes --keep 3": "No such option: --keep",
    "clear --yes --store ''": "store is ''",
    "ls --newer-than yesterday": "--newer-than is 'yesterday'",
    "rm a1 a": "a is ambiguous",
    "rm a1 f": "no key starts with f",
    "rm a1 '*'": "'*' is not a key",
    "rm ''": "'' is not a key",
    "why '\x1b[2J'": r"'\x1b[2J' is not a key",
    "show": "Missing argument",
    "stat": "Did you mean 'stats'?",
    "stats --store missing.sqlite": "there is no store at",
    "clear --yes --store ./missing": "there is no store at",
    "export out.jsonl --store missing.db": "there is no store at",
    "copy missing.db new.db": "there is no store at",
    "stats --store sqlight": 'use "sqlite", "json"',
    "stats --store memory:": "lasts only as long as one program",
    "stats --store .lmcache": "the store in it is",
    "clear --yes --store junk.db": "file is not a database",
    "copy sqlite junk.db": "file is not a database",
    "copy sqlite sqlite": "both the source and the target",
    "--store junk.db copy sqlite new.db": "copy takes no --store",
    "import broken.jsonl --store new.db": "line 2 of broken.jsonl is not an entry",
    "import broken.jsonl": "line 2 of broken.jsonl is not an entry",
    "import wide.jsonl --store ./new": "wide.jsonl is not UTF-8",
    "import missing.jsonl --store new.db": "missing.jsonl: No such file",
    "export missing/out.jsonl": "there is no folder",
    "export wide.jsonl": "is not an export",
    "run --price m=3 true": "--price is 'm=3'; give dollars per million",
    "run --price 3/15 true": "--price is '3/15'",
    "run --price m=0,5/-1 true": "--price is 'm=0,5/-1'",
    "ls --store wide.jsonl": "nor an export in UTF-8",
    "ls --store missing.jsonl": "there is no such export",
    "export new.db": "lmcache copy fills a store",
}


def assert_one_line(printed, complaint):
    assert printed.status in (1, 2) and printed.out == ""
    assert printed.err.startswith("lmcache: ") and printed.err[:-1].isprintable()
    assert complaint in printed.err


@pytest.mark.parametrize("line", COMPLAINTS)
def test_bad_input_gives_one_line_and_deletes_and_creates_nothing(command, line, tmp_path):
    fill(".lmcache/lm-cache.sqlite", *(aged(key, 99, key=key * 32) for key in ("a1", "a2")))
    whole = aged("new").to_bytes()
    Path("broken.jsonl").write_bytes(whole + b"\n" + whole[:-9])
    Path("wide.jsonl").write_text(whole.decode(), encoding="utf-16")
    Path("junk.db").write_text("not a database")
    before = files_under(tmp_path), set(tmp_path.rglob("*"))
    assert_one_line(command(*shlex.split(line)), COMPLAINTS[line])
    assert (files_under(tmp_path), set(tmp_path.rglob("*"))) == before


def test_a_project_with_no_cache_yet_is_told_so_and_given_none(command, tmp_path):
    for name in ("stats", "ls", "why", "verify", "export", "prune", "clear"):
        assert_one_line(command(name), "none has been written yet")
    assert list(tmp_path.iterdir()) == []


def test_broken_settings_are_named(command):
    for text, complaint in {"store = ": "cannot be read as TOML", "stor = 1": "use store"}.items():
        Path("lmcache.toml").write_text(text)
        assert_one_line(command("stats"), complaint)


def test_a_server_that_refuses_is_one_line_without_the_password(command, needs_redis):
    with RedisServer() as server:
        printed = command("stats", "--store", server.url.replace("://", "://me:hunter2@"))
    assert_one_line(printed, "redis://")
    assert "hunter2" not in printed.err
