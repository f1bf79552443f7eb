import itertools
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from tests.examples.running import at, command, figures, results, run, says
from tests.helpers import PATIENCE
from tests.loopback import Loopback, Reply

solver_judge = partial(run, "solver_judge.py")


def write_problems(count):
    lines = [json.dumps({"question": f"What is {n} + 1?", "answer": n + 1}) for n in range(count)]
    Path("problems.jsonl").write_text("\n".join(lines))
    return "problems.jsonl"


def is_judges(request):
    return "response_format" in request.json


@pytest.fixture
def server():
    """No two solutions are alike, and the judge passes them all."""
    numbers = itertools.count()

    def reply(request):
        return says('{"correct": true}' if is_judges(request) else f"Solution {next(numbers)}")

    with Loopback(default=reply) as server:
        yield server


def test_the_stand_in_says_what_it_is_and_calls_no_server_that_is_set(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "a key")
    first, second = solver_judge(), solver_judge()
    assert "offline stand-in" in first.stdout
    # One sample in three is right for six of the eight problems.
    assert "pass@1 25.0%, pass@2 50.0%, pass@3 75.0%" in first.stdout
    assert results(second) == results(first)
    assert figures(second, "total") == (48, 0, 0, figures(first, "total")[2])
    assert "give both" in solver_judge("--model", "gpt-4o", status=2).stderr
    assert server.requests == []


def test_a_second_run_needs_no_server_and_saves_all_that_the_first_spent(
    server, location, monkeypatch
):
    monkeypatch.setenv("LMCACHE_STORE", location)
    arguments = (write_problems(3), *at(server), "--show")
    first = solver_judge(*arguments)
    assert (len(server.requests), figures(first, "total")) == (18, (0, 18, 1800, 0))
    server.close()
    second = solver_judge(*arguments)
    assert figures(second, "total") == (18, 0, 0, 1800)
    assert results(second) == results(first)
    assert second.stdout.count("correct=True 'Solution ") == 9


def test_a_new_judge_prompt_pays_for_the_judge_alone(server):
    arguments = (write_problems(3), *at(server))
    solver_judge(*arguments)
    server.requests.clear()
    again = solver_judge(*arguments, "--judge-prompt", "Be strict.")
    assert [is_judges(request) for request in server.requests] == [True] * 9
    assert (figures(again, "solver"), figures(again, "judge")) == ((9, 0, 0, 900), (0, 9, 900, 0))


def test_more_samples_pay_for_the_new_ones_alone():
    solver_judge(write_problems(2), "--samples", 2)
    assert figures(solver_judge("problems.jsonl", "--samples", 3), "solver")[:2] == (4, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to one process")
def test_after_ctrl_c_only_what_had_not_been_sent_is_paid_for(server):
    usual, release = server.default, threading.Event()
    turns = {False: itertools.count(-6), True: itertools.count(-2)}

    def six_solutions_and_two_verdicts(request):
        is_held = next(turns[is_judges(request)]) >= 0
        return replace(usual(request), hold=release if is_held else None)

    server.default = six_solutions_and_two_verdicts
    arguments = (write_problems(12), *at(server), "--samples", 1)
    with subprocess.Popen(
        command("solver_judge.py", *arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        # Once each role has four calls waiting, the calls before them have been stored.
        is_stuck = server.wait_for_requests(6 + 2 + 4 + 4)
        process.send_signal(signal.SIGINT)
        assert any("waiting for 8 calls" in line for line in process.stderr)
        release.set()
        _, errors = process.communicate(timeout=PATIENCE)
    assert (is_stuck, process.returncode, len(server.requests)) == (True, 130, 16)
    assert "Interrupted" in errors and "Traceback" not in errors

    again = solver_judge(*arguments)
    assert (figures(again, "solver")[:2], figures(again, "judge")[:2]) == ((10, 2), (6, 6))
    assert len({request.body for request in server.requests}) == len(server.requests) == 24


def test_an_unreadable_verdict_counts_as_wrong_and_is_not_asked_for_again(server):
    server.default = says("Hard to say \x1b[2J")
    arguments = (write_problems(2), *at(server), "--samples", 1, "--show")
    first, second = solver_judge(*arguments), solver_judge(*arguments)
    assert "by the judge: 0.0%" in first.stdout and "counted as wrong: 2" in first.stdout
    assert "\x1b" not in first.stdout
    assert results(second) == results(first)
    assert len(server.requests) == 2 * (1 + 3)


def test_a_providers_error_ends_the_run_with_its_message(server):
    server.default = Reply.json({"error": {"message": "no such model"}}, status=404)
    assert "no such model" in solver_judge(*at(server), status=1).stderr
    assert len(server.requests) < 24


def test_no_cache_creates_nothing(tmp_path):
    done = solver_judge(write_problems(1), "--no-cache")
    assert "3 bypassed" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["problems.jsonl"]


def test_the_judge_sees_the_final_answer_of_a_file_saved_on_windows(server):
    problem = {"question": "Zoë\u2028has 2 + 2?", "answer": "2 + 2 = <<2+2=4>>4\n#### 4", "id": 7}
    text = f"\r\n{json.dumps(problem, ensure_ascii=False)}\r\n  \r\n"
    Path("windows.jsonl").write_bytes(text.encode("utf-8-sig"))
    solver_judge("windows.jsonl", *at(server), "--samples", 1)
    assert [request.json["messages"][-1]["content"] for request in server.requests] == [
        "Zoë\u2028has 2 + 2?",
        "Problem: Zoë\u2028has 2 + 2?\nSolution: Solution 0\nExpected answer: 4",
    ]


def test_an_answer_is_the_same_however_its_number_is_written():
    lines = [{"question": "What is 1.5 + 2.5?", "answer": each} for each in (4, 4.0, "4", 0.4)]
    Path("numbers.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = solver_judge("numbers.jsonl", "--samples", 1)
    assert "by the judge: 75.0%" in done.stdout
    assert figures(done, "judge")[:2] == (2, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"question": "q", "answer": 1,}', "trailing comma"),
        (b'{"question": "q"}', "answer: Field required"),
        (b'{"question": " ", "answer": 1}', "question: String should have at least 1"),
        (b'{"question": "q", "answer": NaN}', "expected value at column 29"),
        (b'{"question": "caf\xe9", "answer": 1}', "'utf-8' codec can't decode"),
    ],
)
def test_a_bad_line_is_named_by_its_number_before_any_call(tmp_path, line, cause):
    Path("bad.jsonl").write_bytes(b'{"question": "q", "answer": 1}\n\n' + line)
    assert f"bad.jsonl, line 3: {cause}" in solver_judge("bad.jsonl", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.jsonl"]
