"""A proxy, listening on loopback in a thread of its own."""

import asyncio
import errno
import socket
import threading
from typing import Self

from lmcache.support.extras import missing_extra

try:
    import httpx2  # noqa: F401
    import uvicorn
except ImportError:
    raise missing_extra("proxy", "the proxy") from None

from lmcache.http.proxy.app import Proxy
from lmcache.runtime.ending import finish
from lmcache.support.waiting import run_blocking

_HOST = "127.0.0.1"  # Credentials are not in the key, so whoever can connect can read answers.
# Longer than any client keeps a connection, so that none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 3600
_GRACE_SECONDS = 2


class ProxyServer:
    """Connections are accepted from the moment it is made. Port 0 is any that is free."""

    def __init__(self, proxy: Proxy, port: int = 0) -> None:
        try:
            self._listener = socket.create_server((_HOST, port), backlog=2048)
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
            raise OSError(f"port {port} {why}; choose another with --port") from None
        # Or a response's body waits 40 ms for its head to be acknowledged.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{_HOST}:{self._listener.getsockname()[1]}{proxy.root}"
        self._proxy = proxy
        config = uvicorn.Config(
            proxy,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            access_log=False,  # A URL may hold a key.
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="lmcache-proxy", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Waits for the calls that were sent, unless it is interrupted."""
        try:
            if kind is not KeyboardInterrupt:
                run_blocking(finish(self._proxy.transport._engine))
        finally:
            self._server.should_exit = True
        self._thread.join()
        self._proxy.transport._engine.in_flight.resume()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    async def _serve(self) -> None:
        with self._listener:
            try:
                await self._server.serve([self._listener])
            finally:
                await self._proxy.transport.aclose()
