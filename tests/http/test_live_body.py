"""A live stream reaches its caller whole, however the threads take turns."""

import threading

from lmcache.cache.engine import relay
from tests.helpers import PATIENCE
from tests.http.helpers import CHAT, chat, client_of
from tests.loopback import wire_events


def test_a_stream_that_is_ready_before_its_caller_loses_no_event(server, monkeypatch):
    start_here, handed_over, hand_over = relay.start_here, threading.Event(), relay.Relay._give

    def start_and_fall_behind(work):
        task = start_here(work)
        assert handed_over.wait(PATIENCE)
        return task

    monkeypatch.setattr(relay, "start_here", start_and_fall_behind)
    monkeypatch.setattr(relay.Relay, "_give", lambda *given: (hand_over(*given), handed_over.set()))
    response = client_of(server).post(CHAT, json=chat(stream=True))
    assert response.content == b"".join(wire_events("chat_stream"))
