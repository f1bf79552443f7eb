"""Each library of Python and Node, in a program under `lmcache run`."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.helpers import stored_bytes
from tests.http.capturing.clients import LIBRARIES
from tests.http.helpers import CHAT, lmcache
from tests.loopback import wire_events

HERE = Path(__file__).parent


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_program_with_its_urls_in_code_replays_and_offline_sends_nothing_and_fails(
    language, request, server, tls_server, mutual_tls_server, authority, tmp_path
):
    if language == "python":
        program, libraries = [sys.executable, str(HERE / "clients.py")], LIBRARIES
    else:
        program = [request.getfixturevalue("node"), str(HERE / "clients.cjs")]
        libraries = ["fetch", "http"]
    servers = server, tls_server, mutual_tls_server
    plain, tls, mutual = (f"{each.url}{CHAT}?key=MARKER-0123456789" for each in servers)
    own, not_fetch = {"ca": authority.ca}, {"only": ["http"]} if language == "node" else {}
    recorded = [
        {"name": "plain", "url": plain},
        {"name": "stream", "url": plain, "stream": True},
        {"name": "tls", "url": tls, **own},
        {"name": "mutual", "url": mutual, "cert": authority.cert, **own, **not_fetch},
    ]
    new = [{"name": "new", "url": plain}, {"name": "new", "url": tls, **own}]

    def run(cases, *options):
        environment = os.environ | {"NODE_EXTRA_CA_CERTS": authority.ca}
        done = lmcache("run", *options, *program, json.dumps(cases), env=environment)
        return done, [json.loads(line) for line in done.stdout.splitlines()]

    done, live = run([*recorded, {"name": "untrusted", "url": tls, **not_fetch}])
    answered = [each for each in live if each[1] != "untrusted"]
    assert done.returncode == 0, done.stderr
    assert {(library, status) for library, _, status, _ in answered} == {
        (n, 200) for n in libraries
    }
    stream = b"".join(wire_events("chat_stream")).decode()
    assert {text for _, name, _, text in live if name == "stream"} == {stream}
    assert all("certificate" in text for _, _, _, text in live[len(answered) :])
    assert sum(len(each.requests) for each in servers) == len(answered)

    connections = [each.connections for each in servers]
    offline, replayed = run(recorded + new, "--policy", "cache-only")
    assert replayed[: len(answered)] == answered
    assert [status for _, _, status, _ in replayed[len(answered) :]] == [412] * 2 * len(libraries)
    assert [each.connections for each in servers] == connections
    assert offline.returncode == 1 and f"{2 * len(libraries)} calls were refused" in offline.stderr
    assert "refused a call: no cached answer" in offline.stderr
    assert b"MARKER" not in stored_bytes(tmp_path) + (done.stderr + offline.stderr).encode()
