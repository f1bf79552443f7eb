"""The servers of `lmcache run` in the test's own process, which spares it starting the command."""

import os
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

from lmcache import InMemoryLmCache
from lmcache.cli.run_servers import RunServers
from lmcache.http import CachingTransport
from tests.helpers import PATIENCE
from tests.warm import COLD_PYTHON

HERE = Path(__file__).parent


def python(code, interpreter=COLD_PYTHON):
    """With `post` and `body_for` from clients.py."""
    opening = f"import os, sys\nsys.path.append({str(HERE)!r})\nfrom clients import *\n"
    return [*interpreter, "-c", opening + textwrap.dedent(code)]


def javascript(node, code):
    """With `clients` and `bodyFor` from clients.cjs."""
    return [
        node,
        "-e",
        f"const {{clients, bodyFor}} = require({str(HERE / 'clients.cjs')!r});{code}",
    ]


@contextmanager
def serving(store=None, policy=None, **variables):
    store = InMemoryLmCache() if store is None else store
    transport = CachingTransport(store, policy, repeats="distinct")
    with RunServers(transport, os.environ | variables) as servers:
        servers.report, servers.store = transport.report, store
        yield servers


def finished(command, environment):
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )


def hooked(command, store=None, policy=None, **variables):
    """The command's output, and its servers after they have stopped."""
    with serving(store, policy, **variables) as servers:
        done = finished(command, servers.environment)
    assert done.returncode == 0, done.stderr
    return done.stdout, servers
