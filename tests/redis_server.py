"""Real Redis servers on loopback. LMCACHE_TEST_REDIS_SERVER names another program, as Valkey's."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATIENCE = 60


def server_program():
    return shutil.which(os.environ.get("LMCACHE_TEST_REDIS_SERVER", "redis-server"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(is_true, what="it"):
    """For a change in another process that sends no signal."""
    deadline = time.monotonic() + PATIENCE
    while not (result := is_true()):
        assert time.monotonic() < deadline, f"{what} never happened"
        time.sleep(0.01)
    return result


class RedisServer:
    """`port` is always plain, for `admin`. An option's value "{port}" becomes a free port."""

    def __init__(self, password=None, **options):
        self.password = password
        self.options = {"save": "", **options} | ({"requirepass": password} if password else {})
        self.port = None
        self.process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lmcache-redis-"))
        for _ in range(5):  # Another process may take a port before the server does.
            self.port = free_port()
            self.ports = {name: free_port() for name, v in self.options.items() if v == "{port}"}
            if self.start():
                return self
        raise RuntimeError((self.folder / "log").read_text())

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self.folder)

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, **self.options, **self.ports}
        command = [server_program()]
        for name, value in options.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        log = self.folder / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        wait_until(lambda: self.process.poll() is not None or b"Ready to acc" in log.read_bytes())
        return self.process.poll() is None

    def restart(self):
        """On the same port, which a passing connection may have for a moment."""
        wait_until(self.start, "the restart")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def admin(self, *words):
        import redis

        with redis.Redis("127.0.0.1", self.port, password=self.password, protocol=2) as client:
            return client.execute_command(*words)


@contextmanager
def redis_cluster(nodes=3, **options):
    """Primaries that share the slots evenly, with no replicas."""
    options |= {"cluster_enabled": "yes", "cluster_port": "{port}"}
    with ExitStack() as stack:
        servers = [stack.enter_context(RedisServer(**options)) for _ in range(nodes)]
        for i, server in enumerate(servers):
            first, end = 16384 * i // nodes, 16384 * (i + 1) // nodes
            server.admin("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            server.admin("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        for i, server in enumerate(servers):
            for other in servers[:i]:
                server.admin(
                    "CLUSTER", "MEET", "127.0.0.1", other.port, other.ports["cluster_port"]
                )
        for server in servers:
            wait_until(lambda s=server: b"cluster_state:ok" in s.admin("CLUSTER", "INFO"))
        yield servers
