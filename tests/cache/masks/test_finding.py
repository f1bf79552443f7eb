"""What each mask finds, and which masks and field paths are refused."""

import tempfile

import pytest

from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.request import mask_neutral
from lmcache.cache.masks.search import Needles

UUID = "3f2b8c1e-9d4a-4e6f-8a7b-0c1d2e3f4a5b"


def found(text, *masks, root=None):
    request = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return [value for _, value in mask_neutral(request, Masks(masks, root=root)).values]


def marked(case):
    """A text, and the values in it that are marked «so»."""
    values = [each.partition("»")[0] for each in case.split("«")[1:]]
    return case.replace("«", "").replace("»", ""), values


CASES = {
    "uuid": [
        f"run «{UUID}».",
        f"run_«{UUID.upper()}».json",
        f'{{"log": "done\\n«{UUID}»"}}',
        f"a{UUID} {UUID}0 {UUID[:-1]} {UUID.replace('-', '')}",
    ],
    "tmp": [
        "Work in «/tmp/tmpk3j_9x2a».",
        "«/tmp/agent-x81»/notes/a.txt and «/var/tmp/tmp.Xy12Zq9Lm0»",
        "file://«/tmp/a1b2c3»/x, «/tmp/.tmpAb12Cd» and «/tmp/my.dir»/x",
        "«/private/var/folders/zz/k_9x0000gn/T/tmpab12cd34»/x",
        "«/tmp/pytest-of-ann/pytest-12/test_it0»/x",
        "«/tmp/pytest-of-ann/pytest-3/popen-gw1/test_it_a_1»",
        "«/tmp/tmpab12cd34».py",
        "«C:\\Users\\Ann Lee\\AppData\\Local\\Temp\\tmpab12cd34»\\x.txt",
        '"«C:\\\\Users\\\\ann\\\\AppData\\\\Local\\\\Temp\\\\tmpab12cd34»\\\\x.txt"',
        '{"cmd": "ls\\n«/tmp/work1»"} 目录«/tmp/work2»里',
        "/tmp /tmp/ /tmp/report.txt /home/ann/tmp/work ./tmp/work ~/tmp/work /tmpfs/work",
        "/tmp/train.parquet /tmp/app.sqlite3 /tmp/app.log.1 /tmp/all.7z café/tmp/work",
    ],
    "date": [
        "Today is «2026-03-09». «2026/03/10», «03/11/2026», «12.03.2026»",
        "«Monday, March 9, 2026», «Tue Mar 10 2026», «11th March 2026», «Sept. 1, 2026»",
        "«2026-03-09»T10:00 report-«2026-03-10».txt",
        "2026-13-01 12026-03-09 2026-03-091 March 2026, version 1.2.3, 9 March",
    ],
    "timestamp": [
        "«2026-03-09T10:00:01.123456+01:00» «2026-03-09T10:00:01Z» «2026-03-09 10:00»",
        "«2026-03-09 10:00:01,123» INFO «2026/03/09 10:00:01» go",
        "-rw-r--r-- 1 ann ann 12 «Mar  9 10:00» a\n-rw-r--r-- 1 ann ann 12 «Mar 19  2024» b",
        "-rw-r--r-- 1 ann ann 12 « 9 Mar 10:00» a «2026-03-09 10:00:01.000000000 +0100» b",
        "«Mon Mar  9 10:00:01 UTC 2026», «Mon Mar 9 10:00:01 2026 +0100»",
        "«Mon, 09 Mar 2026 10:00:01 GMT» [«09/Mar/2026:10:00:01 +0000»]",
        "«10:00:01» start\n«10:00:02.5» next [«10:00:03»]",
        "«2026-03-09 10:00»-11:00 «2026-03-09 10:00:01»,250,paid",
        "«Mar  9 10:00» 2025 plans.txt",
        "Meet at 10:30, John 3:16, a lap of 01:23:45, 2026-03-09, aa:10:20:30",
    ],
    r"re:code \((\w{8})\)": [
        "[«ab12cd34»] has the code (ab12cd34), unlike xab12cd34 and (ef56ab78)",
    ],
    r"re:port (\d+)": ["port «80», and 80 more"],
    r"re:job-\d+": ["«job-1» «job-22»"],
}


@pytest.mark.parametrize(("mask", "case"), [(m, c) for m, cases in CASES.items() for c in cases])
def test_a_mask_finds_its_values_and_nothing_that_only_resembles_one(mask, case):
    text, values = marked(case)
    assert found(text, mask) == values


def test_cwd_is_the_repositorys_root_as_a_whole_path(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert found(f"See {tmp_path}/src/a.py.", "cwd") == [str(tmp_path)]
    assert found(f"{tmp_path}2 {tmp_path}-old {tmp_path}.bak /mnt{tmp_path}", "cwd") == []
    assert found("/ and /etc", "cwd", root="/") == []


def test_tmp_knows_the_temporary_folder_of_this_process(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/scratch/ann")
    assert found("/scratch/ann/tmpab12cd34/x /scratch/bob/x", "tmp") == ["/scratch/ann/tmpab12cd34"]


def test_of_two_values_that_overlap_the_first_and_longest_is_taken():
    text = f"/tmp/run-{UUID}/log at 2026-03-09T10:00:01Z"
    expected = [f"/tmp/run-{UUID}", "2026-03-09T10:00:01Z"]
    assert found(text, "date", "uuid", "timestamp", "tmp") == expected
    assert found(text, "tmp", "timestamp", "uuid", "date") == expected


def test_many_values_are_found_as_a_few_are():
    codes = {f"c{number:05}" for number in range(500)} | {"c0000", "ab"}
    text = "ab c00001c00499 c00500 c0000"
    one_by_one = {each for code in codes for each in Needles([code]).find(text)}
    assert set(Needles(codes).find(text)) == one_by_one
    assert len(one_by_one) == 5


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (["uuids"], "unknown mask 'uuids'; use uuid"),
        (["nonce"], 'use cwd, date, timestamp, tmp, uuid, or "re:"'),
        ([""], "unknown mask ''"),
        (["re:(a"], "is not a regular expression: missing \\)"),
        (["re:a{99999999999999999999}"], "is not a regular expression"),
        *(([each], "matches the empty string") for each in ("re:", "re:a*", r"re:\b", "re:(?=x)")),
        ("uuid", "give a list of texts"),
        ([1], "give a list of texts"),
    ],
)
def test_a_mask_that_cannot_work_is_an_error(masks, message):
    with pytest.raises(ValueError, match=message):
        Masks(masks)


@pytest.mark.parametrize(
    "path", ["", ".a", "a.", "a..b", "a[", "a[x].b", "a[0]", "a b", "*", "a,b"]
)
def test_a_malformed_field_path_is_an_error(path):
    with pytest.raises(ValueError, match="is not the path of a field"):
        Masks(ignore_fields=[path])


@pytest.mark.parametrize("path", ["model", "stream", "messages", "input", "contents"])
def test_what_an_answer_is_to_cannot_be_ignored(path):
    with pytest.raises(ValueError, match="cannot be ignored"):
        Masks(ignore_fields=[path])
