"""The viewer, listening on loopback, and the browser that is sent to it."""

import errno
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from lmcache.view.app import make_app
from lmcache.view.sources import Sources

_HOST = "127.0.0.1"


class ViewServer:
    """Serves the pages at `url`. Connections are accepted from the moment it is made."""

    def __init__(self, sources: Sources, port: int = 0) -> None:
        try:
            self._listener = socket.create_server((_HOST, port))
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
            raise OSError(f"port {port} {why}; choose another with --port") from None
        # Or a response's body waits 40 ms for its head to be acknowledged.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secret = secrets.token_hex(16)
        self.url = f"http://{_HOST}:{self._listener.getsockname()[1]}/{secret}"
        config = uvicorn.Config(
            make_app(sources, secret),
            interface="asgi3",
            lifespan="on",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serves until `stop` is called."""
        with self._listener:
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True


@contextmanager
def browser_at(url: str) -> Iterator[None]:
    """Opens `url` by way of a private file: every user can read a browser's command line."""
    with tempfile.TemporaryDirectory(prefix="lmcache-view-") as folder:
        page = Path(folder, "open.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">')
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield
