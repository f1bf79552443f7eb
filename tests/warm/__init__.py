"""A Python that starts with its imports done, which saves a test one to five seconds.

`[*WARM_PYTHON, "-c", code]` runs as `[sys.executable, "-c", code]` does, with its own folder,
environment, streams, signals and exit handlers, but in a fork of a server that all tests share.
A law about imports, start-up, hash seeds or process groups needs `COLD_PYTHON`. So does one about
what happens after the exit handlers of a `-m` command, or about lmcache inside `lmcache run`.
With LMCACHE_TEST_COLD=1, every one is a new interpreter.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

_HERE = Path(__file__).parent
_SOCKETS = "LMCACHE_TEST_WARM_SOCKETS"
_IS_COLD = not hasattr(os, "fork") or bool(os.environ.get("LMCACHE_TEST_COLD"))
_LAUNCHER = (sys.executable, "-IS", f"{_HERE}/launcher.py")

COLD_PYTHON = (sys.executable,)
WARM_PYTHON = COLD_PYTHON if _IS_COLD else (*_LAUNCHER, "plain")
WARM_PYTHON_WITH_SDKS = COLD_PYTHON if _IS_COLD else (*_LAUNCHER, "sdks")


@contextmanager
def warm_servers():
    """Each imports nothing until its first use. xdist's workers use those of their controller."""
    with ExitStack() as stack:
        if not _IS_COLD and _SOCKETS not in os.environ:
            os.environ[_SOCKETS] = folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.callback(os.environ.pop, _SOCKETS)
            for name in ("plain", "sdks"):
                stack.enter_context(_server(name, folder))
        yield


def _server(name, folder):
    with socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX) as listener:
        command = [sys.executable, f"{_HERE}/server.py", name, str(listener.fileno())]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        # In a session of its own, it outlasts a Ctrl-C for as long as the tests do.
        return subprocess.Popen(
            command, pass_fds=[listener.fileno()], start_new_session=True, **pipes
        )
