"""`lmcache view` as a command. Its pages are tested in tests/view."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

from tests.helpers import PATIENCE
from tests.runs.records import a_call, write_record


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_it_prints_its_address_and_opens_it_with_the_secret_in_no_command_line():
    write_record([a_call()], "baseline", True)
    with subprocess.Popen(
        [sys.executable, "-m", "lmcache", "view", "baseline"],
        env=os.environ | {"BROWSER": "echo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as viewer:
        try:
            printed, _, opened = (viewer.stdout.readline().strip() for _ in range(3))
            address = re.search(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/runs/\w+", printed)[0]
            page = Path(urlsplit(opened).path)
            assert opened.startswith("file:") and address in page.read_text()
            assert page.parent.stat().st_mode & 0o077 == 0
            assert "baseline" in httpx2.get(address, trust_env=False, timeout=PATIENCE).text
        finally:
            viewer.send_signal(signal.SIGTERM)
        assert (viewer.wait(PATIENCE), viewer.stderr.read()) == (0, "")
    assert not page.parent.exists()


def test_a_port_in_use_is_a_clear_error(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        printed = command("view", "--no-open", "--port", port)
    assert printed == (1, "", f"lmcache: port {port} is in use; choose another with --port\n")


def test_an_unknown_run_or_store_is_a_clear_error(command):
    write_record([a_call()], "baseline", True)
    assert "there is 1 run: 'baseline'" in command("view", "baseline", "basline").err
    assert "there is no store at" in command("view", "--store", "typo.sqlite").err


def test_a_missing_extra_is_named(command, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("lmcache.view")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "starlette", None)
    assert "needs the 'view' extra" in command("view").err
