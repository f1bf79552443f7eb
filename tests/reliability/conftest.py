import threading

import pytest

from tests.http.helpers import chat_reply
from tests.loopback import Loopback
from tests.reliability.helpers import Worker


@pytest.fixture
def start():
    """Starts a `Worker`, which does not outlive the test."""
    workers = []

    def start(job, *arguments, **options):
        workers.append(Worker(job, *arguments, **options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()


@pytest.fixture
def server():
    with Loopback(default=chat_reply("later")) as running:
        yield running


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()
