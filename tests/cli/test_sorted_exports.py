import asyncio
import json
from pathlib import Path

import pytest

from lmcache import Role, Runtime
from lmcache.testing import ScriptedLm

SORTINGS = {
    "lines": sorted,
    "backwards": lambda lines: lines[::-1],
    "fields": lambda lines: [json.dumps(json.loads(line), sort_keys=True) for line in lines],
}


async def answers(script, **options):
    """The second answer replaces the first, which an export then has as a `kept` line."""
    async with Runtime({"solver": Role(ScriptedLm(script), "m")}, **options) as run:
        calls = [("a", None), ("a", "refresh"), ("b", None)]
        return [(await run["solver"].complete(*call)).value.text for call in calls]


@pytest.fixture
def lines(command):
    asyncio.run(answers(["1", "2", "3"], name="baseline"))
    command("export", "clean.jsonl", "--run", "baseline")
    return Path("clean.jsonl").read_text().splitlines()


@pytest.mark.parametrize("sorting", SORTINGS)
def test_an_exported_run_reads_the_same_however_it_was_sorted(command, lines, sorting):
    Path("sorted.jsonl").write_text("\n".join(SORTINGS[sorting](lines)) + "\n")
    clean, read = (command("runs", f"{name}.jsonl", "--json").json for name in ("clean", "sorted"))
    assert (read["calls"], read["totals"]) == (clean["calls"], clean["totals"])
    assert asyncio.run(answers([], replay="sorted.jsonl")) == ["1", "2", "3"]
    listed = command("ls", "--store", "sorted.jsonl", "--json").json
    assert [entry["answer"] for entry in listed] == ["3", "2"]
    assert command("import", "sorted.jsonl", "--store", "new.db").out == "imported 2 entries\n"
    assert command("export", "sorted.jsonl").status == 0


def test_two_runs_in_one_file_are_an_export_but_no_run(command, lines):
    Path("both.jsonl").write_text("\n".join(lines * 2))
    assert f"a second run at line {len(lines) + 1}" in command("runs", "both.jsonl").err
    assert len(command("ls", "--store", "both.jsonl", "--json").json) == 2


def test_a_broken_line_of_an_exported_run_is_named(command, lines):
    Path("cut.jsonl").write_text("\n".join([*lines[:2], lines[2][:40], *lines[3:]]))
    for words in (["runs", "cut.jsonl"], ["import", "cut.jsonl"]):
        assert "line 3 of " in command(*words).err


def test_a_data_set_of_the_users_is_not_taken_for_an_export(command, lines):
    own = '{"version": 1, "key": "q1", "status": "done", "model": "m"}\n'
    Path("own.jsonl").write_text(own)
    assert "is not an export" in command("export", "own.jsonl").err
    assert Path("own.jsonl").read_text() == own
