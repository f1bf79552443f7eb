"""A user's project, whose tests run in a real pytest process."""

import os
import shlex
import subprocess
import textwrap

from tests.helpers import PATIENCE
from tests.warm import WARM_PYTHON

# No two live calls give one answer, and each leaves a line in the file of calls.
OPENING = """
import asyncio, os, uuid, pytest
from lmcache import *
from lmcache.testing import ScriptedLm

def answer(request):
    with open(os.environ["CALLS"], "a", encoding="utf-8") as calls:
        print(ascii(request.messages[-1].text), file=calls)
    return f"one line\\nand é another: {uuid.uuid4()}"

MODEL = ScriptedLm(answer, usd="0.01")

def ask(prompt):
    return LmRequest(model="m", messages=[Message.user(prompt)])

def say(lm_cache, prompt):
    return lm_cache(MODEL).complete_sync(ask(prompt)).value.text
"""
XDIST = ("-p", "xdist", "-n", "2")


def warm_workers(count):
    """As `-n count`, with workers that start warm."""
    return "-p", "xdist", "--dist=load", f"--tx={count}*popen//python={shlex.join(WARM_PYTHON)}"


class Project:
    def __init__(self, folder, python=WARM_PYTHON):
        self._python = python
        self.root = folder / "project"
        self._calls = folder / "calls.txt"
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def write_tests(self, code, name="tests/test_it.py"):
        self.write(name, OPENING + textwrap.dedent(code))

    def write_asking(self, *prompts, name="tests/test_it.py"):
        """A test for each prompt, named after it."""
        tests = [f"def test_{each}(lm_cache): say(lm_cache, {each!r})\n" for each in prompts]
        self.write_tests("".join(tests), name)

    def pytest(self, *arguments, status=0, **variables):
        """What it printed. `calls` is then the number of live calls that it made."""
        self._calls.write_text("")
        environment = {
            **{k: v for k, v in os.environ.items() if k != "CI" and not k.startswith("PYTEST_")},
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The others take a second to load.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUTF8": "1",
            "CALLS": str(self._calls),
            **variables,
        }
        done = subprocess.run(
            [*self._python, "-m", "pytest", "-q", "-plmcache", "--assert=plain", *arguments],
            cwd=self.root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=2 * PATIENCE,
        )
        assert done.returncode == status, done.stdout
        self.calls = len(self._calls.read_text().splitlines())
        return done.stdout

    def recordings(self):
        """The content of every file in a folder of recordings."""
        paths = self.root.glob("**/lm-recordings/**/*")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def git(self, *arguments, status=0):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        done = subprocess.run(
            ["git", *identity, *arguments],
            cwd=self.root,
            env=own | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-m", "Record")
