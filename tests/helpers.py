import itertools
import subprocess
import textwrap
from pathlib import Path

from lmcache import Cost, LmCacheEntry, LmCacheKey, LmRequest, LmResponse, Message
from lmcache.testing import ScriptedLm
from tests.warm import WARM_PYTHON

REPO = Path(__file__).parent.parent
PATIENCE = 60  # Seconds after which a wait fails its test. No passing test waits this long.


def ask(prompt="What is 17 * 23?", **fields):
    return LmRequest(**{"model": "m", "messages": [Message.user(prompt)], **fields})


def counting_lm(**options):
    """Answers "answer 1", "answer 2" and so on, so no two live calls look alike."""
    numbers = itertools.count(1)
    return ScriptedLm(lambda request: f"answer {next(numbers)}", **options)


def entry_for(request, answer="stored", **fields):
    """The entry that a ScriptedLm's answer to `request` would have."""
    defaults = {
        "key": LmCacheKey.for_request("scripted", request),
        "provider": "scripted",
        "fingerprint": "scripted",
        "model": request.model,
        "cost": Cost(llm_calls=1),
        "response": LmResponse(assistant=Message.assistant(answer)),
        "request": request,
    }
    return LmCacheEntry(**defaults | fields)


async def keys_of(store):
    return [key async for key in store.keys()]  # noqa: SIM118


def python_command(code, *arguments, first="", python=WARM_PYTHON):
    """Runs `code` in a new process, in which `lmcache`'s names and these helpers are imported."""
    opening = (
        f"{first}\n"
        f"import asyncio, json, os, sys; sys.path.insert(0, {str(REPO)!r})\n"
        "from lmcache import *\n"
        "from lmcache.testing import ScriptedLm\n"
        "from tests.helpers import *\n"
    )
    return [*python, "-c", opening + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, first="", python=WARM_PYTHON, **options):
    """What the process printed. It must exit cleanly, by itself."""
    command = python_command(code, *arguments, first=first, python=python)
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class DictStore:
    """The least that a user's own store can be."""

    def __init__(self):
        self.entries = {}

    async def get(self, key):
        return self.entries.get(key)

    async def put(self, key, entry):
        self.entries[key] = entry


def files_under(folder):
    """Each file's content, by its path from `folder`."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def stored_bytes(folder):
    return b"".join(files_under(folder).values())
