"""Masks in a rerun's summary, in `diff`, `why` and `show`, and in a replay."""

import asyncio
import secrets
import sys
import tomllib
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest
from typer.testing import CliRunner

from lmcache import CacheMissError, Role, Runtime, manage
from lmcache.cli.main import app
from lmcache.http import capture
from lmcache.testing import ScriptedLm
from tests.cache.masks.speakers import response
from tests.cache.masks.test_calls import A, B, echoing
from tests.http.helpers import CHAT, RESPONSES, chat_reply, lmcache
from tests.loopback import Loopback, Reply


def printed(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


class Grading:
    """Three gradings, two of them of one answer, each with a code of its own."""

    def __init__(self):
        self.lm = echoing()

    def __call__(self, rubric="Grade it.", **options):
        """The number of the live call that made each verdict."""
        with Runtime({"judge": Role(self.lm, "m", repeats="distinct")}, **options) as run:
            numbers = []
            for answer in ("12", "12", "13"):
                code = f"a1{secrets.token_hex(3)}"[::-1]
                prompt = f"{rubric} Answer: {answer}. The marker has the code ({code}): {code}"
                number, _, said = run["judge"].complete_sync(prompt).value.text.partition(": ")
                assert said == code
                numbers.append(int(number))
        self.summary = str(run.report())
        return numbers


@pytest.fixture
def grade():
    return Grading()


def test_a_rerun_prints_the_line_and_with_it_the_next_goes_on_from_that_run(grade):
    assert (grade(), grade()) == ([1, 2, 3], [4, 5, 6])
    (line,) = (each.strip() for each in grade.summary.splitlines() if "masks = " in each)
    assert line in printed("diff") and line in printed("why")
    assert tomllib.loads(line) == {"masks": ["re:has the code [(]([0-9a-f]{8})[)]"]}

    Path("lmcache.toml").write_text(line)
    assert grade() == grade() == [4, 5, 6]
    found = asyncio.run(manage.diff("last~2", "last~1"))
    assert (found.same, found.causes) == (3, [])


def test_show_why_and_diff_name_the_masks_and_do_not_blame_what_they_left_out():
    lm = echoing()
    for prompt in (f"Job {A}: add", f"Job {B}: subtract"):
        with Runtime({"r": Role(lm, "m")}, masks=["uuid", "date"]) as run:
            key = run["r"].complete_sync(f"{prompt} the two numbers in the file").cache.key
    assert "masks      uuid\n" in printed("show", key)
    for output, note in (
        (printed("why"), "not compared: uuid"),
        (printed("diff"), "masks uuid, date"),
    ):
        assert note in output
        assert '- "Job <uuid>: add the' in output and A[:8] not in output


def test_a_replay_has_the_masks_of_its_run(grade, tmp_path, monkeypatch):
    first = grade(name="baseline", masks=[r"re:code \((\w{8})\)"])
    printed("export", "baseline.jsonl", "--run", "baseline")
    (tmp_path / "empty" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "empty")
    assert grade(replay=tmp_path / "baseline.jsonl") == first


def test_a_run_that_had_no_masks_replays_once_one_is_pasted(grade):
    first = grade(name="baseline")
    grade()
    with pytest.raises(CacheMissError, match="masks = ") as miss:
        grade(replay="baseline")
    (line,) = (each for each in str(miss.value).splitlines() if "masks = " in each)
    assert grade(replay="baseline", **tomllib.loads(line)) == first


def test_an_answer_that_a_run_had_by_its_exact_key_replays_with_other_values():
    def said(job, lm, **options):
        with Runtime({"r": Role(lm, "m")}, **options) as run:
            return run["r"].complete_sync(f"Job {job}").value.text

    said(A, echoing())
    said(A, ScriptedLm([]), name="baseline", masks=["uuid"])
    for job in (A, str(uuid4())):
        assert said(job, ScriptedLm([]), replay="baseline") == f"1: {job}"


def test_the_line_says_so_where_the_server_holds_the_conversation():
    def reply(request):
        return Reply.json(response("Yes", "{}") | {"id": f"resp_{uuid4().hex}"})

    with Loopback(default=reply) as server, httpx2.Client(trust_env=False) as client:
        for job in (A, B):
            with capture(name="agent") as run:
                body = {"model": "m", "input": f"This is job {job}, so get ready for the work"}
                handle = client.post(server.url + RESPONSES, json=body).json()["id"]
                body = {"model": "m", "input": "Go on", "previous_response_id": handle}
                client.post(server.url + RESPONSES, json=body)
    summary = str(run.report())
    assert 'masks = ["uuid"]' in summary and "paid for once more" in summary


PROGRAM = """
import json, sys, urllib.request, uuid
job = str(uuid.uuid4())
body = {"model": "m", "messages": [{"role": "user", "content": job}], "user": job[:8]}
reply = json.load(urllib.request.urlopen(sys.argv[1], json.dumps(body).encode()))
print(reply["choices"][0]["message"]["content"] == job)
"""


def test_lmcache_run_takes_masks_and_fields_as_flags():
    flags = ("--mask", "uuid", "--ignore-field", "user")
    with Loopback(lambda request: chat_reply(request.json["messages"][0]["content"])) as server:
        command = ("run", *flags, "--", sys.executable, "-c", PROGRAM, server.url + CHAT)
        assert [lmcache(*command).stdout for _ in range(2)] == ["True\n"] * 2
    assert len(server.requests) == 1
