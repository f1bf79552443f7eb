"""The `capture` block, if any, whose store and policy a run that is built inside it takes."""

from collections.abc import Iterator
from contextlib import contextmanager

from lmcache.cache.engine.engine import Engine

_engines: list[Engine] = []  # Of the whole process, as a capture is.


def enclosing_engine() -> Engine | None:
    return next(reversed(_engines), None)


@contextmanager
def enclosing(engine: Engine) -> Iterator[None]:
    _engines.append(engine)
    try:
        yield
    finally:
        _engines.remove(engine)
