"""`lmcache serve`, as a real process."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
import pytest

from lmcache.http.proxy.app import Proxy
from lmcache.http.proxy.server import ProxyServer
from tests.helpers import PATIENCE
from tests.http.helpers import CHAT, LMCACHE, chat, client_of, lmcache, status
from tests.loopback import Reply, wire_events


@contextmanager
def serving(*options):
    command = [*LMCACHE, "serve", "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_it_serves_until_it_is_stopped_and_then_reports(server, tmp_path, number):
    with_login = server.url.replace("://", "://me:MARKER@")
    with serving("--upstream", f"local={with_login}", "--store", "c.sqlite") as (process, client):
        asked = [client.post(f"/local{CHAT}?key=MARKER", json=chat()) for _ in range(2)]
        assert [status(each) for each in asked] == ["miss", "hit"]
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0
        listed, report = process.stdout.read(), process.stderr.read()
    assert f"/local -> {server.url}\n" in listed and "/openai -> " in listed
    assert report.splitlines()[1].split()[1:3] == ["1", "1"]
    assert "MARKER" not in listed + report
    assert [each.name for each in tmp_path.iterdir()] == ["c.sqlite"]
    assert status(client_of(server, "c.sqlite").post(CHAT, json=chat())) == "hit"
    assert len(server.requests) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signals", [1, 2])
def test_a_stream_in_flight_is_finished_after_one_signal_and_cut_by_two(server, signals):
    first, *rest = wire_events("chat_stream")
    server.script(Reply.sse(first, release := threading.Event(), *rest))
    with (
        serving("--upstream", f"local={server.url}", "--store", "c.sqlite") as (process, client),
        client.stream("POST", f"/local{CHAT}", json=chat(stream=True)) as response,
    ):
        process.terminate()
        assert "waiting for 1 call" in process.stderr.readline()
        if signals == 1:
            release.set()
            assert response.read().endswith(b"[DONE]\n\n") and process.wait(PATIENCE) == 0
        else:
            process.terminate()
            with pytest.raises(httpx2.RemoteProtocolError):
                response.read()
    reader = client_of(server, "c.sqlite", "read-only")  # It need not wait out a dead claim.
    again = reader.post(CHAT, json=chat(stream=True))
    assert status(again) == ("hit" if signals == 1 else "miss")


def test_its_options_reach_the_transport(server):
    recorder = client_of(server, "c.sqlite", namespace="team")
    recorder.post(CHAT, json=chat())
    options = "--policy cache-only --repeats distinct --namespace team --ignore-header x-run"
    upstream = f"openai={server.url}"
    with serving("--upstream", upstream, "--store", "c.sqlite", *options.split()) as (_, client):
        asked = [client.post(f"/openai{CHAT}", json=chat(), headers={"x-run": n}) for n in "ab"]
    assert [each.status_code for each in asked] == [200, 412]
    assert len(server.requests) == 1


def test_it_listens_on_loopback_only(server):
    with ProxyServer(Proxy(client_of(server).cache, {})) as running:
        assert running._listener.getsockname()[0] == "127.0.0.1"


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = lmcache("serve", "--port", port)
    assert done.returncode == 1
    assert done.stderr == f"lmcache: port {port} is in use; choose another with --port\n"
