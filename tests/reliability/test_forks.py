"""A fork that comes while another thread's first call holds a lock."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

from lmcache.support import process
from tests.helpers import PATIENCE
from tests.http.helpers import CHAT, lmcache
from tests.warm import COLD_PYTHON

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORK_AT = [*COLD_PYTHON, str(Path(__file__).with_name("fork_at.py"))]


@pytest.mark.parametrize(
    "kind, place",
    [
        ("scripted", "lmcache.cache.merging.lease:Lease.__init__"),
        ("scripted", "pydantic._internal._model_construction:complete_model_class"),
        ("scripted", "genai_prices.data:<module>"),
        ("openai", "openai._client:<module>"),
        ("openai", "platform:uname_result.processor"),
        ("async_client", "anyio._backends._asyncio:<module>"),
        ("sync_client", "encodings.idna:<module>"),
    ],
)
def test_the_child_gets_its_answer(server, kind, place):
    command = [*FORK_AT, kind, server.url + CHAT, place]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("answered\n", "")


def test_the_child_of_a_hooked_program_gets_its_answer(server):
    done = lmcache("run", *FORK_AT, "urllib", server.url + CHAT, "_lmcache_hooks.run:<module>")
    assert done.stdout == "answered\n", done.stderr


def fork_while_loading_never_ends(parent):
    process._LONGEST_LOADING_SECONDS, began = 0.05, threading.Event()

    @process.loading()
    def load():
        began.set()
        threading.Event().wait()

    threading.Thread(target=load, daemon=True).start()
    began.wait()
    if not (child := os.fork()):
        os._exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_loading_that_never_ends_does_not_stop_a_fork(start):
    assert start(fork_while_loading_never_ends).result() == 7
