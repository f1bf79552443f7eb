"""Importing does no I/O, and loads only what is used."""

import json
import subprocess
import sys

from tests.helpers import files_under

HEAVY = {
    *("openai", "anthropic", "genai_prices", "httpx2", "uvicorn", "redis"),
    *("typer", "rich", "filelock", "pytest", "starlette", "jinja2"),
}


def loaded_by(code):
    report = (
        "import json, sys, threading; print(json.dumps([threading.active_count(), *sys.modules]))"
    )
    threads, *modules = json.loads(
        subprocess.check_output([sys.executable, "-c", f"{code}\n{report}"])
    )
    assert threads == 1
    return set(modules)


def test_importing_the_package_loads_no_dependency():
    assert loaded_by("import lmcache") & {*HEAVY, "pydantic", "blake3"} == set()


def test_every_name_and_a_whole_run_are_set_up_with_no_sdk_thread_or_file(tmp_path):
    code = (
        "from lmcache import *\n"
        "from lmcache.providers import *\n"
        "from lmcache.testing import ScriptedLm\n"
        "Runtime({'a': Role(OpenAiLm(), 'm'), 'b': Role(AnthropicLm(), 'm')})"
    )
    modules = loaded_by(code)
    assert "lmcache.stores.sqlite.store" in modules and modules & HEAVY == set()
    assert files_under(tmp_path) == {}
