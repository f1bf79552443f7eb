"""Installs a wheel or a git URL outside the checkout, and runs the README's code and the command.

python -m tests.release.install SOURCE [PYTHON]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from tests.helpers import REPO
from tests.loopback import Loopback, recorded
from tests.test_docs import python_blocks


def check_viewer(command, folder):
    """Its templates and static files are in the wheel."""
    fetch = build_opener(ProxyHandler({})).open
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            address = viewer.stdout.readline().split()[-1]
            page = fetch(address).read().decode()
            linked = re.findall(r'"(/\w+/(?:static/[\w.]+|runs/\w+/calls/1))"', page)
            assert len(set(linked)) == 4, linked
            assert all(fetch(urljoin(address, path)).read() for path in linked)
        finally:
            viewer.terminate()


def check_missing_extras(command, folder):
    for extra, *words in (
        ("proxy", "run", "--", sys.executable, "-c", ""),
        ("proxy", "serve"),
        ("view", "view", "--no-open"),
        ("redis", "stats", "--store", "redis://127.0.0.1:1"),
    ):
        done = subprocess.run([command, *words], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 1 and f"needs the {extra!r} extra" in done.stderr, done


def check(source, python, extras):
    with tempfile.TemporaryDirectory() as folder, Loopback(default=recorded) as server:
        venv = Path(folder, "venv")
        environment = os.environ | {
            "VIRTUAL_ENV": str(venv),
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "ANTHROPIC_BASE_URL": server.url,
            "OPENAI_API_KEY": "dummy",
            "ANTHROPIC_API_KEY": "dummy",
        }

        def run(*command):
            return subprocess.check_output(command, cwd=folder, env=environment, text=True)

        run("uv", "venv", "-q", "--python", python, venv)
        run("uv", "pip", "install", "-q", f"lmcache-responses{extras} @ {source}")
        interpreter, command = venv / "bin/python", venv / "bin/lmcache"
        assert list(venv.glob("lib/*/site-packages/lmcache/py.typed"))

        offline, *with_sdks = python_blocks(REPO / "README.md")
        assert [run(interpreter, "-c", offline) for _ in range(2)] == ["391 miss\n", "391 hit\n"]
        assert json.loads(run(command, "stats", "--json"))["total"]["entries"] == 1
        assert run(command, "--version") == run(interpreter, "-m", "lmcache", "--version")
        if extras:
            unchanged = "import openai; openai.OpenAI().responses.create(model='m', input='Hello')"
            programs = [[interpreter, "-c", block] for block in with_sdks]
            for program in [*programs, [command, "run", "--", interpreter, "-c", unchanged]]:
                before = len(server.requests)
                run(*program)
                paid = len(server.requests)
                run(*program)
                assert before < paid == len(server.requests), program
            check_viewer([command, "view", "last", "--no-open"], folder)
        else:
            check_missing_extras(command, folder)
        version = run(interpreter, "--version").strip()
        print(f"{source}, {version}, {extras or 'no extras'}: works")


if __name__ == "__main__":
    for each in ("", "[all]"):
        check(sys.argv[1], sys.argv[2] if sys.argv[2:] else sys.executable, each)
