"""A user's project, whose tests run in a real pytest process."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import PATIENCE
from tests.reliability.helpers import processes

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


def _run_pytest(arguments, folder, environment, output, is_fresh):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    if is_fresh:
        os.execv(sys.executable, [sys.executable, "-m", "pytest", *arguments])
    sys.dont_write_bytecode = True
    sys.exit(int(pytest.main(arguments)))


class Project:
    """Its pytest is forked with lmcache loaded, which saves a second, unless it `is_fresh`."""

    def __init__(self, folder, is_fresh=False):
        self._is_fresh = is_fresh
        self._output = folder / "output.txt"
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
        self._output.write_text("")
        arguments = ["-q", "-p", "lmcache", "--assert=plain", *arguments]
        process = processes.Process(
            target=_run_pytest,
            args=(arguments, self.root, environment, self._output, self._is_fresh),
        )
        process.start()
        process.join(2 * PATIENCE)
        process.kill()
        output = self._output.read_text(encoding="utf-8")
        assert process.exitcode == status, output
        self.calls = len(self._calls.read_text().splitlines())
        return output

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
