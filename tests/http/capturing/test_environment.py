"""What a program under `lmcache run` sees, and what its children do."""

import json
import os
import sys

import pytest

from lmcache import InMemoryLmCache
from tests.http.capturing.running import finished, hooked, javascript, python
from tests.http.helpers import CHAT, MESSAGES, TURNS
from tests.loopback import wire_reply
from tests.warm import WARM_PYTHON_WITH_SDKS

# It has only the variable to go by.
UNHOOKED = """
import os, urllib.request
body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(reply.headers["x-lmcache-status"])
"""


@pytest.fixture(params=["python", "node"])
def printing_its_environment(request):
    if request.param == "node":
        return [request.getfixturevalue("node"), "-p", "JSON.stringify(process.env)"]
    return [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"OPENAI_BASE_URL": "http://localhost:1/v1", "http_proxy": "http://localhost:2"},
        {
            "PYTHONPATH": "a",
            "NODE_OPTIONS": "--no-warnings",
            "NO_PROXY": "b",
            "all_proxy": "http://localhost:2",
        },
    ],
)
def test_a_hooked_program_sees_the_environment_that_it_would_have_seen(
    printing_its_environment, given, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("NODE_OPTIONS", raising=False)
    alone = finished(printing_its_environment, os.environ | given).stdout
    assert json.loads(hooked(printing_its_environment, **given)[0]) == json.loads(alone)


def test_a_users_own_sitecustomize_and_node_options_still_work(tmp_path, node):
    (tmp_path / "sitecustomize.py").write_text("mark = 'mine'")
    (tmp_path / "own.cjs").write_text("globalThis.mark = 'mine'")
    own = {"PYTHONPATH": str(tmp_path), "NODE_OPTIONS": "--require ./own.cjs"}
    code = "import sitecustomize; print(sitecustomize.mark)"
    assert hooked([sys.executable, "-c", code], **own)[0] == "mine\n"
    assert hooked([node, "-p", "mark"], **own)[0] == "mine\n"


def test_the_hook_imports_next_to_nothing():
    command = [sys.executable, "-c", "import sys; print(*sys.modules)"]
    added = set(hooked(command)[0].split()) - set(finished(command, os.environ).stdout.split())
    assert {name.partition(".")[0] for name in added} <= {
        "_lmcache_hooks",
        "sitecustomize",
        "__future__",
    }


def test_a_python_that_has_no_lmcache_is_hooked(server):
    code = f"""
        import importlib.util
        status, _ = post("urllib", {server.url + CHAT!r}, body_for("a"))
        print(importlib.util.find_spec("lmcache"), status)
    """
    # Outside its venv, and without the packages of the Python that the venv was made from.
    _, *arguments = python("sys.path[:] = [p for p in sys.path if 'site-packages' not in p]\n")
    command = [sys._base_executable, "-c", arguments[1] + python(code)[2]]
    assert hooked(command, policy="cache-only", PYTHONPATH="")[0] == "None 412\n"


def test_children_are_caught_by_the_hook_or_else_by_the_variables(server, node):
    in_node = javascript(node, f"clients.fetch({{url: {server.url + CHAT!r}}}, bodyFor('a'))")
    in_python = python(f"post('urllib', {server.url + CHAT!r}, body_for('b'))")
    unhooked = [sys.executable, "-I", "-c", UNHOOKED]
    children = json.dumps([in_node, in_python, unhooked])
    from_python = python(f"""
        import subprocess
        for child in {children}:
            subprocess.run(child, env=dict(os.environ), check=True)
    """)
    spawning = "require('child_process').spawnSync(name, rest, {stdio: 'inherit'})"
    from_node = javascript(node, f"for (const [name, ...rest] of {children}) {spawning}")
    store, base = InMemoryLmCache(), {"OPENAI_BASE_URL": f"{server.url}/v1"}
    assert hooked(from_python, store, **base)[0] == "miss\n"
    printed, run = hooked(from_node, store, **base)
    assert (printed, run.report().total.hits, len(server.requests)) == ("hit\n", 3, 3)


def test_a_child_goes_to_the_server_that_its_parent_chose(server):
    code = f"""
        import subprocess
        os.environ["OPENAI_BASE_URL"] = {server.url!r}
        urls = "import os; print([v for n, v in os.environ.items() if n.startswith('OPENAI')])"
        subprocess.run([sys.executable, "-I", "-c", urls])
    """
    assert hooked(python(code))[0] == f"{[server.url]}\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_workers_each_get_answers_of_their_own(server):
    code = f"""
        import multiprocessing
        def ask(_):
            return post("urllib", {server.url + CHAT!r}, body_for("a"))
        first = ask(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(len({{first, *pool.map(ask, range(4)), ask(0)}}))
    """
    printed, run = hooked(python(code))
    assert (printed, run.report().total.misses) == ("6\n", 6)


def test_the_gateway_of_an_anthropic_profile_gets_its_calls(server, tmp_path):
    profile = {"base_url": server.url, "authentication": {"type": "user_oauth"}}
    token = {"type": "oauth_token", "access_token": "made-up-token-0123456789"}
    for folder, content in [("configs", profile), ("credentials", token)]:
        (tmp_path / folder).mkdir(0o700)
        (tmp_path / folder / "default.json").touch(0o600)
        (tmp_path / folder / "default.json").write_text(json.dumps(content))
    code = f"""
        import anthropic
        client = anthropic.Anthropic()
        assert str(client.base_url).startswith({server.url!r})
        client.messages.create(model="m", max_tokens=9, messages={TURNS})
    """
    server.default = wire_reply("messages")
    _, run = hooked(python(code, WARM_PYTHON_WITH_SDKS), ANTHROPIC_CONFIG_DIR=str(tmp_path))
    assert [each.path for each in server.requests] == [MESSAGES] and run.report().total.misses == 1


def test_offline_no_other_library_can_reach_a_model_host(server, node):
    port = server.url.rpartition(":")[2]
    in_python = f"""
        import http.client
        try:
            http.client.HTTPConnection("127.0.0.1", {port}).request("GET", "/")
        except OSError as error:
            print(error)
    """
    in_node = f"require('http2').connect({server.url!r}).on('error', (e) => console.log(e.message))"
    for command in (python(in_python), javascript(node, in_node)):
        printed, run = hooked(command, policy="cache-only", ANTHROPIC_BASE_URL=server.url)
        assert "cache-only" in printed and run.refusals.count == 1
    assert server.connections == 0


def test_a_version_that_cannot_be_hooked_is_one_warning_and_offline_an_error(tmp_path, capsys):
    (tmp_path / "aiohttp.py").write_text("__version__ = '3.9'")
    importing = python("try:\n    import aiohttp\nexcept RuntimeError:\n    print('refused')")
    twice = python(f"import subprocess\nfor _ in '12': subprocess.run({importing})")
    printed, run = hooked(twice)
    assert (printed, run.refusals.count) == ("", 0)
    assert capsys.readouterr().err.count("aiohttp 3.9 cannot be caught") == 1
    printed, run = hooked(importing, policy="cache-only")
    assert (printed, run.refusals.count) == ("refused\n", 1)
