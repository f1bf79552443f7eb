import asyncio
import json
from codecs import BOM_UTF8

import pytest

from tests.runs.records import a_call, said, start_record, write_record, write_run
from tests.runs.test_diff import judged


@pytest.fixture
def two_runs():
    asyncio.run(write_run("baseline", judged("Grade.", (4,))))
    asyncio.run(write_run("strict", judged("Grade strictly.", (2, 10), count=31)))


def test_runs_lists_each_run_with_its_cost_and_one_runs_calls(command, two_runs):
    writer = start_record("long.py")
    listed = [row.split() for row in command("runs").rows]
    writer.close()
    assert [(row[1], *row[-4:]) for row in listed[2:]] == [
        ("strict", "62", "30", "$0.3200", "$0.3000"),
        ("baseline", "60", "0", "$0.6000", "$0"),
    ]
    assert "running" in listed[1]
    one = command("runs", "strict")
    assert "role judge 31 0 0 $0.3100 $0" in one.rows and "first 40 of 62" in one.err
    assert one.rows[-1].split()[2:] == ["judge", "p19", "miss", "39.00s", "0.50s", "$0.0100"]

    data = command("runs", "strict", "--json").json
    assert (len(data["calls"]), data["calls"][1]["spent"]["usd"]) == (62, "0.01")
    assert data["totals"] == command("runs", "--json").json[1]["totals"]
    assert command("runs", "long.py", "--json").json["calls"] == []


def test_diff_opens_with_what_changed_why_and_what_it_cost(command, two_runs):
    rows = command("diff", "baseline").rows
    assert rows[:6] == [
        "30 answers changed, 3 of them in `ok`; 30 of 62 calls asked something else; "
        "2 calls added.",
        "Why: 30 judge calls: `system` differs",
        '- "Grade."',
        '+ "Grade strictly."',
        "Cost: before $0.6000 for 60 live calls",
        "after $0.3200 for 32 live calls; 30 hits saved $0.3000",
    ]
    verdicts = [row for row in rows if row.startswith("p") and "ok: " in row]
    assert verdicts == ["p2 judge ok: 1 -> 0", "p4 judge ok: 0 -> 1", "p10 judge ok: 1 -> 0"]
    assert len(rows) < 30 < len(command("diff", "--all").rows)
    data = command("diff", "--json").json
    assert (data["same"], data["causes"][0]["calls"], len(data["changed_answers"])) == (30, 30, 30)
    assert command("diff", "last", "strict").rows[0].startswith("Nothing changed")


def test_names_and_labels_never_reach_a_terminal_raw(command):
    evil = "\x1b[2J\r../x"
    for answer in ("1", "2"):
        calls = [said(evil + answer, evil + answer, label=evil, role=evil, model=evil)]
        asyncio.run(write_run(evil, [*calls, said(answer, label=evil + answer)]))
    for words in (
        ["runs"],
        ["runs", evil],
        ["diff"],
        ["runs", "no"],
        ["export", "x", "--run", evil],
    ):
        printed = command(*words)
        assert "\\x1b[2J" in printed.out + printed.err
        assert not {"\x1b", "\r"} & set(printed.out + printed.err)


def test_an_exported_run_is_a_run_a_store_and_an_export(command, two_runs, tmp_path):
    assert "and 60 entries" in command("export", "b.jsonl", "--run", "baseline").out
    file = tmp_path / "b.jsonl"
    assert b"strictly" not in file.read_bytes()
    file.write_bytes(BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    there, here = (command("runs", run, "--json").json for run in ("b.jsonl", "baseline"))
    assert (there["calls"], there["totals"]) == (here["calls"], here["totals"])
    assert command("diff", "b.jsonl").rows[1] == "Why: 30 judge calls: `system` differs"
    assert len(command("ls", "--store", "b.jsonl", "--json").json) == 60
    assert "only read" in command("clear", "--store", "b.jsonl", "--yes").err
    assert command("import", "b.jsonl", "--store", "new.db").out == "imported 60 entries\n"


def test_an_export_names_the_answers_that_are_gone_and_never_replaces_a_record(command, two_runs):
    key = command("runs", "baseline", "--json").json["calls"][2]["key"]
    command("rm", key)
    done = command("export", "b.jsonl", "--run", "baseline")
    assert done.status == 1 and f"call 3 ({key[:8]}) is gone" in done.err
    record = write_record([a_call()])
    assert "is not an export" in command("export", record, "--run", "baseline").err
    assert json.loads(record.read_text().splitlines()[1])["status"] == "miss"


def test_a_run_is_not_taken_for_the_file_to_export_to(command, two_runs, tmp_path):
    for run in ("baseline", "last"):
        assert f"give a FILE and --run {run}" in command("export", run).err
        assert not (tmp_path / run).exists()
    assert command("export", "./baseline").status == 0


def test_a_plain_export_is_not_taken_for_a_run(command, two_runs):
    command("export", "all.jsonl")
    assert "export with --run RUN; there are 2 runs" in command("runs", "all.jsonl").err
