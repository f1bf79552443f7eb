import json
import os
from codecs import BOM_UTF8
from decimal import Decimal

import pytest

from lmcache import manage
from lmcache.runs import folder, writing
from lmcache.runs.folder import find_run, keys_of_named_runs, records_in, workspace_folder
from lmcache.runs.writing import RecordWriter, call_line
from tests.helpers import REPO
from tests.runs.records import a_call, start_record, write_record


async def test_a_record_reads_back_as_it_was_written():
    odd = 'a"\\\n\x1b\ud83d/..'
    calls = [
        a_call(0, role="judge", label=odd, answer="1f", said=0, after="abc"),
        a_call(1, status="failed", error="LmProviderError", paid=(1, 0, 0, 0.1, None)),
        a_call(2, key=None, status="bypassed", reason="policy never", model=""),
    ]
    write_record(calls[::-1], odd, True)
    run = await manage.runs(odd)
    for number, call in enumerate(calls, 1):
        call.number = number
    assert run.calls == calls
    totals = run.summary.totals
    assert (run.summary.name, run.summary.state) == (odd, "finished")
    assert (totals.calls, totals.misses, totals.failed, totals.bypassed) == (3, 1, 1, 1)
    assert (totals.spent.usd, totals.unpriced_calls) == (Decimal("0.02"), 1)
    assert run.roles["judge"].calls == 1 and run.models["m"].calls == 2
    assert [path.parent for path in workspace_folder().rglob("*")] == [workspace_folder()]


async def test_a_run_is_running_while_its_writer_lives_and_then_unfinished():
    writer = start_record()
    for number in range(600):
        writer.add([call_line(a_call(number))])
    assert [(r.state, r.totals.calls) for r in (await manage.runs()).runs] == [("running", 600)]
    writer._close_file()
    (run,) = (await manage.runs()).runs
    assert (run.state, run.totals.spent.usd, run.ended) == ("unfinished", 6, None)


async def test_a_record_that_is_torn_anywhere_opens_up_to_there():
    path = write_record(map(a_call, range(3)))
    whole = path.read_bytes()
    header_ends = whole.index(b"\n") + 1
    for length in range(header_ends, len(whole) - 1, 7):
        path.write_bytes(whole[:length])
        run = await manage.runs("last")
        lines = whole[header_ends : length + 1].count(b"\n")
        assert (len(run.calls), run.summary.totals.calls) == (lines, lines)
        assert run.summary.state == "unfinished"


@pytest.mark.parametrize(
    "save",
    [
        lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: data.rstrip(),
        lambda data: "\n".join(json.dumps(json.loads(x)) for x in data.splitlines()).encode(),
    ],
)
async def test_a_record_as_people_save_it_reads_as_a_clean_one(save):
    path = write_record(map(a_call, range(3)))
    clean = await manage.runs("last")
    path.write_bytes(save(path.read_bytes()))
    assert await manage.runs("last") == clean


@pytest.mark.parametrize("bad", [b'{"status":"hit"', b'{"status":"odd"}', b"[]"])
async def test_a_damaged_line_in_the_middle_is_named(bad):
    path = write_record(map(a_call, range(3)))
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([*lines[:2], bad, *lines[2:]]))
    with pytest.raises(ValueError, match=r"line 3 of .* is damaged"):
        await manage.runs("last")


def test_a_run_is_found_by_id_name_place_folder_or_file(tmp_path):
    paths = [write_record([], name, True) for name in ("base", "base", "other")]
    ids = [each.id for each in records_in(workspace_folder())][::-1]
    names = [ids[0], ids[0][:10].upper(), "last~2", "base", "last~1", "last", paths[0]]
    assert [find_run(name).id for name in names] == [ids[n] for n in (0, 0, 0, 1, 1, 2, 0)]
    run_dir = tmp_path / ids[0][0]
    (run_dir / "runs").mkdir(parents=True)
    paths[2].rename(run_dir / "runs" / paths[2].name)
    assert find_run(run_dir.name).id == find_run(run_dir).id == ids[2]


async def test_a_run_that_is_unknown_ambiguous_or_newer_gets_an_error_with_what_there_is():
    with pytest.raises(ValueError, match=r"no run last; there are no runs in .*runs"):
        find_run("last")
    for _ in range(17):
        write_record([], "baseline", True)
    digits = [each.id[0] for each in records_in(workspace_folder())]
    there_is = r"; there are 1\d runs, and the newest of each name is: 'baseline' \([0-9a-f]{8}\)"
    for run, error in {
        "baselin": "no run has the name, id or path 'baselin'",
        "a\0b": "no run has the name, id or path .*",
        "last~17": "there is no run last~17",
        max(digits, key=digits.count): "is ambiguous: it starts the ids .*",
        ".": "has no record of a run",
    }.items():
        with pytest.raises(ValueError, match=error + there_is):
            find_run(run)
    path = write_record([], "next")
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":2'))
    with pytest.raises(ValueError, match=f"version 2, .* upgrade lmcache{there_is}"):
        find_run("next")
    listed = await manage.runs()
    assert len(listed.runs) == 17 and "version 2" in "".join(listed.unreadable.values())


def test_the_newest_runs_stay_and_the_newest_of_each_given_name(monkeypatch):
    monkeypatch.setattr(folder, "RUNS_KEPT", 3)
    running = start_record()
    named = [write_record([a_call(n)], "baseline", True, "/s.db") for n in range(2)]
    others = [write_record([a_call(9)], store="/s.db") for _ in range(5)]
    staying = [each.path for each in records_in(workspace_folder())][::-1]
    assert staying == [running.path, named[1], *others[2:]]
    assert keys_of_named_runs("/s.db") == {a_call(1).key}
    assert keys_of_named_runs("/other.db") == set()
    running.close()


async def test_a_full_record_stops_growing_and_goes_on_counting(monkeypatch):
    monkeypatch.setattr(writing, "MOST_CALLS", 256)
    path = write_record(map(a_call, range(5000)))
    run = await manage.runs("last")
    assert (len(run.calls), run.summary.totals.calls, run.summary.left_out) == (256, 5000, 4744)
    assert path.read_bytes().count(b"\n") < 256 + 10


async def test_the_totals_include_the_calls_of_other_processes():
    own = start_record()
    other = RecordWriter(workspace_folder(), find_run("last"), is_owner=False)
    for number in range(300):
        own.add([call_line(a_call(number))])
        other.add([call_line(a_call(number, by="child"))])
    other.close()
    assert find_run("last").totals.calls == 600
    own.close()
    assert (find_run("last").totals.calls, find_run("last").state) == (600, "finished")


def test_a_record_that_cannot_be_written_warns_once(tmp_path, monkeypatch, caplog):
    writer = start_record()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda file, data: 0)
        writer.add([call_line(a_call())])
    writer.add([call_line(a_call())])
    writer.close()
    assert caplog.text.count("the run goes on without it") == 1
    assert find_run("last").state == "unfinished"


async def test_the_record_in_the_spec_opens(tmp_path):
    spec = (REPO / "specs/runs.md").read_text(encoding="utf-8")
    (tmp_path / "record.jsonl").write_text(spec.split("```json\n")[1].partition("```")[0])
    run = await manage.runs("record.jsonl")
    assert (run.summary.name, run.summary.state) == ("baseline", "finished")
    assert run.summary.totals == run.roles["solver"] and run.calls[0].label == "p1"
