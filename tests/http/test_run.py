"""`lmcache run`, as a real process around another."""

import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import PATIENCE, stored_bytes
from tests.http.helpers import CHAT, COLD_LMCACHE, LMCACHE, MESSAGES, chat_reply, lmcache
from tests.loopback import Loopback

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# A client that knows nothing of lmcache, and starts faster than an SDK.
CLIENT = """
import json, os, signal, sys, urllib.error, urllib.request

def ask(prompt, model="gpt-4o", variable="OPENAI_BASE_URL", path="/chat/completions"):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": prompt}]})
    try:
        reply = urllib.request.urlopen(os.environ[variable] + path, body.encode())
        print(json.load(reply).get("choices", [{}])[0].get("message", {}).get("content"))
    except urllib.error.HTTPError as error:
        print(error.code)
"""


def program(code, is_hooked=True):
    python = [sys.executable] if is_hooked else [sys.executable, "-I"]
    return ["--", *python, "-c", CLIENT + textwrap.dedent(code)]


def run(code, *options, is_hooked=True, **process_options):
    return lmcache("run", *options, *program(code, is_hooked), **process_options)


@pytest.fixture(autouse=True)
def upstream(isolated, server, monkeypatch):
    """Numbers its answers, each of which costs $1.25 as gpt-4o. It stands for every provider."""
    numbers = itertools.count(1)
    server.default = lambda request: chat_reply(str(next(numbers)), tokens=100_000)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)


def test_the_first_run_behaves_as_uncached_and_the_second_replays_it(server):
    code = "ask('a'); ask('a'); ask('b')"
    first, second = run(code, start=COLD_LMCACHE), run(code)  # Its report is its very last word.
    assert first.stdout == second.stdout == "1\n2\n3\n"
    assert [each.path for each in server.requests] == [CHAT] * 3
    for done, spent, saved in [(first, "$3.7500", "$0.0000"), (second, "$0.0000", "$3.7500")]:
        *_, spent_line, saved_line, _ = done.stderr.splitlines()
        assert "spent" in spent_line and spent_line.endswith(spent)
        assert "saved" in saved_line and saved_line.endswith(saved)
    assert run("ask('a'); ask('a')", "--repeats", "same").stdout == "1\n1\n"


def test_an_unchanged_sdk_script_replays_offline_with_no_key(server, monkeypatch, tmp_path):
    script = """
        from openai import OpenAI
        asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        print(OpenAI().chat.completions.create(**asked).choices[0].message.content)
        ask("never recorded")
    """
    monkeypatch.setenv("OPENAI_API_KEY", "sk-MARKER-0123456789")
    live = run(script.replace("never recorded", "recorded"))
    assert server.requests[0].headers["authorization"] == "Bearer sk-MARKER-0123456789"
    monkeypatch.delenv("OPENAI_API_KEY")
    offline = run(script, "--policy", "cache-only")
    assert (live.stdout, offline.stdout, len(server.requests)) == ("1\n2\n", "1\n412\n", 2)
    assert '"recorded" -> "never recorded"' in offline.stderr  # Though the script swallowed it.
    assert b"MARKER" not in stored_bytes(tmp_path) + live.stderr.encode()


def test_a_budget_refuses_live_calls_once_spent_and_says_so(server):
    done = run("for prompt in 'abc': ask(prompt)", "--budget-usd", "2")
    assert done.stdout == "1\n2\n402\n" and "usd=2 is spent" in done.stderr
    done = run("ask('a'); ask('d', 'unlisted')", "--budget-usd", "2")
    assert done.stdout == "1\n402\n" and "add --price unlisted=IN/OUT" in done.stderr
    assert len(server.requests) == 2


def test_a_price_puts_an_unlisted_model_under_the_budget():
    options = ["--budget-usd", "2", "--price", "own/model:7b=10/0", "--price", "other=1/1"]
    done = run("for prompt in 'abc': ask(prompt, 'own/model:7b')", *options)
    assert done.stdout == "1\n2\n402\n" and "$2.0000" in done.stderr


def test_no_cache_counts_what_is_spent_and_creates_nothing(server, tmp_path):
    done = run("ask('a'); print(os.environ['LMCACHE_ENABLED'])", "--no-cache")
    assert done.stdout == "1\nfalse\n" and "$1.2500" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_input_arguments_and_exit_status_are_the_commands_own(tmp_path):
    code = "import sys; print(input(), sys.argv[1:]); sys.exit(7)"
    done = lmcache("run", sys.executable, "-c", code, "--policy", "$HOME *", input="typed\n")
    assert (done.returncode, done.stdout) == (7, "typed ['--policy', '$HOME *']\n")
    assert done.stderr.startswith("lmcache: no model call came through")
    assert list(tmp_path.iterdir()) == []


def test_it_says_so_when_the_only_requests_were_not_model_calls(server):
    done = run("urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/files')")
    assert len(server.requests) == 1 and "no model call came through" in done.stderr


@posix_only
def test_a_command_that_cannot_start_ends_as_in_a_shell(tmp_path):
    (tmp_path / "notes").touch()
    for name, status, why in [("./absent", 127, "not found"), ("./notes", 126, "denied")]:
        done = lmcache("run", "--", name)
        assert done.returncode == status and name in done.stderr and why in done.stderr


@pytest.mark.parametrize(
    ("options", "variables", "named"),
    [
        (["--budget-usd", "-1"], {}, "--budget-usd"),
        (["--no-cache", "--policy", "cache-only"], {}, "disabled"),
        ([], {"OPENAI_BASE_URL": "me:MARKER@localhost"}, "OPENAI_BASE_URL"),
    ],
)
def test_bad_input_is_one_line_and_the_command_is_not_started(options, variables, named):
    done = run("print('started')", *options, env=os.environ | variables)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert named in done.stderr and "MARKER" not in done.stderr


@posix_only
@pytest.mark.parametrize(
    ("name", "is_handled"), [("SIGTERM", True), ("SIGINT", True), ("SIGHUP", False)]
)
def test_a_signal_is_passed_on_and_the_proxy_outlasts_the_command(name, is_handled):
    number = getattr(signal, name)
    code = f"""
        if {is_handled}:
            signal.signal({number}, lambda *_: (ask("last words"), sys.exit(3)))
        ask("a")
        sys.stdout.flush()
        sys.stdin.read()
    """

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*LMCACHE, "run", *program(code)],
        text=True,
        start_new_session=True,
        **pipes,
    ) as process:
        assert process.stdout.readline() == "1\n"
        process.send_signal(number)
        ended = process.wait(PATIENCE), process.stdout.read()
        assert ended == ((3, "2\n") if is_handled else (128 + number, ""))
        assert "spent" in process.stderr.read()


def test_a_base_url_that_was_set_is_the_upstream_of_its_providers_other_variables(server):
    code = """
        ask("a", variable="OPENAI_API_BASE")
        ask("b", variable="ANTHROPIC_API_URL", path="/v1/messages")
        ask("c", variable="ANTHROPIC_API_BASE", path="/v1/messages")
        ask("d", variable="ANTHROPIC_API_BASE", path="/messages")
        ask("e", variable="GEMINI_API_BASE", path="/models/m:countTokens")
    """
    run(code, is_hooked=False)
    paths = [CHAT, *[MESSAGES] * 3, "/v1beta/models/m:countTokens"]
    assert [each.path for each in server.requests] == paths


def test_a_program_that_cannot_be_hooked_is_offline_by_the_variables(server):
    done = run("ask('a'); ask('b')", "--policy", "cache-only", is_hooked=False)
    assert (done.returncode, done.stdout, server.requests) == (1, "412\n412\n", [])
    assert "refused a call: no cached answer" in done.stderr


def test_a_base_url_that_only_a_dotenv_file_sets_is_warned_about(tmp_path):
    (tmp_path / ".env").write_text("OPENAI_API_BASE=http://127.0.0.1/MARKER")
    said = run("pass").stderr
    assert ".env names a base URL; export it" in said and "MARKER" not in said


def test_a_web_proxy_carries_the_upstream_call_and_not_the_private_one(server):
    with Loopback(default=server.default) as web_proxy:
        variables = {"http_proxy": web_proxy.url, "no_proxy": "", "NO_PROXY": ""}
        assert run("ask('a')", is_hooked=False, env=os.environ | variables).stdout == "1\n"
    assert [each.path for each in web_proxy.requests] == [server.url + CHAT]


def test_the_private_proxy_answers_only_at_the_address_that_the_command_was_given(server):
    code = """
        scheme, _, host, secret, rest = os.environ["OPENAI_BASE_URL"].split("/", 4)
        for guess in ("", "/" + secret[:-1], "/" + secret):
            os.environ["GUESS"] = f"{scheme}//{host}{guess}/{rest}"
            ask("a", variable="GUESS")
    """
    assert run(code, is_hooked=False).stdout == "404\n404\n1\n"


def test_ls_show_why_and_prune_work_on_its_entries(server):
    run("ask('Grade it.'); ask('Grade it. ')")
    newer, older = (each["key"] for each in json.loads(lmcache("ls", "--json").stdout))
    shown = lmcache("show", older[:8]).stdout
    assert "Grade it." in shown and server.url + CHAT in shown
    why = lmcache("why", newer[:8]).stdout
    assert older[:8] in why and "messages[0].content" in why
    assert lmcache("prune", "--keep-last", "1", "--yes").returncode == 0
    assert run("ask('Grade it.'); ask('Grade it. ')").stdout == "3\n2\n"
