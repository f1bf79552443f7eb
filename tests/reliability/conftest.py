import pytest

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
