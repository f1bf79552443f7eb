"""`capture`: a block in which this process's model calls are cached, whatever makes them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.policy import LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.http.transport import CachingTransport  # First: it names a missing extra.

# isort: split
from lmcache.http.capturing.catcher import Catcher
from lmcache.http.meter import HttpMeter
from lmcache.runtime.budget import Budget
from lmcache.runtime.enclosing import enclosing
from lmcache.runtime.ending import SigtermWait, finish
from lmcache.runtime.runs import build_run_engine, end_run
from lmcache.stores.disk import PathLike
from lmcache.support.waiting import run_blocking
from lmcache.wire.prices import Price


class Capture:
    """The run that `capture` gives. It can still be asked when the block has ended."""

    def __init__(self, transport: CachingTransport) -> None:
        self._transport = transport

    @property
    def store(self) -> LmCacheStore:
        return self._transport.store

    def report(self) -> Report:
        """What the calls in the block have spent and saved so far."""
        return self._transport.report()


@contextmanager
def capture(
    store: LmCacheStore | PathLike | None = None,
    policy: LmCachePolicy | str | None = None,
    *,
    name: str | None = None,
    replay: PathLike | None = None,
    on_error: OnError = "warn",
    namespace: str = "",
    repeats: Repeats = "distinct",
    ignore_headers: Iterable[str] = (),
    cache_paths: Iterable[str] | None = None,
    masks: Iterable[str] | None = None,
    ignore_fields: Iterable[str] | None = None,
    budget: Budget | None = None,
    prices: Mapping[str, Price] | None = None,
) -> Iterator[Capture]:
    """Caches the model calls that any thread or task of this process makes during the block.

    They are caught in httpx2, httpx, requests, aiohttp, botocore and urllib, whenever the client
    was made. `name` and `replay` are as for `Runtime`, and the other options as for
    `CachingTransport`. Leaving it waits for the calls sent.
    """
    engine = build_run_engine(
        store,
        policy,
        name=name,
        replay=replay,
        meter=HttpMeter(budget, prices),
        on_error=on_error,
        namespace=namespace,
        repeats=repeats,
        masks=masks,
        ignore_fields=ignore_fields,
    )
    transport = CachingTransport._over(engine, ignore_headers, cache_paths=cache_paths)
    catcher = Catcher(transport)
    with catcher, catcher.counting_inner_caches(), enclosing(engine), _seeing_through(engine):
        yield Capture(transport)


@contextmanager
def _seeing_through(engine: Engine) -> Iterator[None]:
    sigterm = SigtermWait(engine)
    sigterm.install()
    try:
        yield
    finally:
        try:
            run_blocking(finish(engine))
            run_blocking(end_run(engine))
        finally:
            engine.in_flight.resume()
            sigterm.remove()
