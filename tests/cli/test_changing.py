"""`rm`, `prune`, `clear`, `export`, `import` and `copy`."""

import os
import subprocess
from contextlib import suppress
from datetime import timedelta

import pytest

from lmcache import CachedLm, Cost, open_store
from lmcache.support import units
from tests.cli.commands import fill, prompts_at
from tests.helpers import PATIENCE, ask, counting_lm, python_command
from tests.manage.helpers import aged, damage
from tests.warm import WARM_PYTHON

LMCACHE = [*WARM_PYTHON, "-m", "lmcache"]
PAID = Cost(llm_calls=1, input_tokens=1000, output_tokens=200, seconds=45, usd="0.75")


def at_a_terminal(*words, typed=b""):
    """The exit status, and all that was shown."""
    ours, theirs = pytest.importorskip("pty").openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*LMCACHE, *words], env=environment, **streams) as process:
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    return process.returncode, shown.decode()


def test_a_running_program_misses_on_a_removed_answer_and_no_other(command, chosen):
    lm = CachedLm(counting_lm(), open_store(chosen))
    bad, _, _ = (lm.complete_sync(ask(prompt)).cache.key for prompt in ("bad", "good", "bad"))
    assert command("rm", bad[:8]) == (0, f"removed {bad}\n", "")
    again = [lm.complete_sync(ask(prompt)).value.text for prompt in ("bad", "good")]
    assert again == ["answer 3", "answer 2"]
    assert command("rm", bad, "--json").json == {"keys": [bad]}


def test_prune_says_what_goes_and_what_it_cost(command, chosen):
    _, old = fill(chosen, aged("young", 1), aged("old", 8, role="judge", cost=PAID))
    _, count, *rest = command("prune", "--dry-run").rows
    assert count.startswith("would remove 1 entry, ") and count.endswith("leaving 1")
    assert rest == ["1 scripted m, judge", "making them took 1,200 tokens, 45.0s and $0.7500"]
    for sparing in ("--older-than=2w", "--keep-last=2", "--max-size=1GB", "--model=n", "--role=r"):
        assert "nothing to remove" in command("prune", sparing, "--yes").out
    assert command("prune", "--unused-for=2d", "--dry-run", "--json").json["keys"] == [old.key]
    assert command("prune", "--yes", "--json").json["keys"] == [old.key]
    assert prompts_at(chosen) == ["young"]
    assert "removed 1 entry" in command("clear", "--yes").out and prompts_at(chosen) == []


@pytest.mark.parametrize("name", ["prune", "clear"])
def test_yes_is_required_where_there_is_no_terminal(command, chosen, name):
    fill(chosen, aged("old", 8))
    printed = command(name)
    assert printed.status == 1 and "add --yes" in printed.err
    assert prompts_at(chosen) == ["old"]


@pytest.mark.parametrize(
    ("name", "typed", "left"),
    [("prune", b"y\n", ["young"]), ("clear", b"\n", ["young", "old"])],
)
def test_at_a_terminal_it_asks_first_and_the_default_is_no(name, typed, left):
    fill("c.db", aged("young", 1), aged("old", 8))
    status, shown = at_a_terminal(name, "--store", "c.db", typed=typed)
    assert shown.index("will remove") < shown.index("Remove them? [y/N]")
    assert (status, prompts_at("c.db")) == (typed != b"y\n", left)


def test_export_import_and_copy_are_safe_to_repeat(command, chosen):
    fill("source.db", aged("a", 1), aged("b", 2))
    assert command("export", "all.jsonl", "--store", "source.db").out == "exported 2 entries\n"
    assert command("import", "all.jsonl").out == "imported 2 entries\n"
    assert command("import", "all.jsonl").out == "imported 0 entries; 2 there already\n"
    assert command("copy", chosen, "./back", "--json").json["written"] == 2
    exports = (command("export", "--store", each).out for each in ("source.db", "./back"))
    assert sorted(next(exports).splitlines()) == sorted(next(exports).splitlines()) != []


def test_copy_says_what_the_target_kept_and_what_was_damaged(command):
    _, bad = fill("./source", aged("q", 0, "theirs"), aged("bad"))
    fill("target.db", aged("q", 0, "own"))
    damage(open_store("./source"), bad.key)
    printed = command("copy", "./source", "target.db")
    assert "kept its own answer for 1; --replace" in printed.out
    assert printed.status == 1 and bad.key[:8] in printed.err
    assert command("copy", "./source", "target.db", "--replace").out == "copied 1 entry\n"


def test_an_export_can_be_piped_into_an_import():
    fill("a.db", aged("漢字"))
    options = {"capture_output": True, "check": True, "timeout": PATIENCE}
    exported = subprocess.run([*LMCACHE, "export", "--store", "a.db"], **options).stdout
    subprocess.run([*LMCACHE, "import", "-", "--store", "b.db"], input=exported, **options)
    assert prompts_at("b.db") == ["漢字"]


def test_a_terminal_is_shown_progress():
    fill("a.db", aged("a"), aged("b"))
    status, shown = at_a_terminal("copy", "a.db", "b.db")
    assert status == 0 and "2/2" in shown and "copied 2 entries" in shown


def test_durations_and_sizes_mean_what_people_mean():
    hours = [
        units.parse_duration("", text) / timedelta(hours=1) for text in ("12h", "1.5d", "2 W", "1y")
    ]
    assert hours == [12, 36, 336, 8760]
    sizes = [units.parse_size("", text) for text in ("1GB", "1GiB", "1.5 mb", "2k", "7B")]
    assert sizes == [10**9, 2**30, 1_500_000, 2000, 7]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_an_export_that_a_signal_ends_leaves_no_file(name):
    fill("cache.sqlite", aged("a"))
    code = f"""
        import signal
        from lmcache.cli.main import main
        os.fsync = lambda handle: signal.raise_signal(signal.{name})
        sys.exit(main(["export", "out.jsonl", "--store", "cache.sqlite"]))
    """
    assert subprocess.run(python_command(code), timeout=PATIENCE).returncode != 0
    assert [name for name in os.listdir() if "out.jsonl" in name] == []
