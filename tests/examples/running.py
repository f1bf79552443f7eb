"""The examples as processes, and a model on the loopback interface for them to call."""

import re
import subprocess

from tests.helpers import PATIENCE, REPO
from tests.loopback import Reply, wire_json
from tests.warm import WARM_PYTHON, WARM_PYTHON_WITH_SDKS


def command(example, *arguments):
    python = WARM_PYTHON_WITH_SDKS if "--base-url" in arguments else WARM_PYTHON
    return [*python, str(REPO / "examples" / example), *map(str, arguments)]


def run(example, *arguments, status=0):
    done = subprocess.run(
        command(example, *arguments), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def at(server):
    return "--base-url", f"{server.url}/v1", "--model", "smol"


def says(text=None, tool_calls=(), **options):
    """A chat completion of 100 tokens."""
    body = wire_json("chat.response")
    body["choices"][0]["message"] = {"role": "assistant", "content": text, "tool_calls": tool_calls}
    body["usage"] = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100}
    return Reply.json(body, **options)


def figures(done, role):
    """That role's hits, misses, tokens spent and tokens saved, from the printed report."""
    rows = rf"(?m)^{role} +(\d+) +(\d+) +spent +\d+ +([\d,]+) .*\n +saved +\d+ +([\d,]+) "
    return tuple(int(each.replace(",", "")) for each in re.search(rows, done.stdout).groups())


def results(done):
    """What was printed before the report."""
    return done.stdout.partition("\n\n")[0]
