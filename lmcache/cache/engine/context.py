"""What a call takes from the code around it: a `scope` block, or a cache further out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from lmcache.cache.merging.flights import Flight
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.policy import LmCachePolicy


class Ambient(NamedTuple):
    policy: LmCachePolicy | None = None
    sample: int | None = None
    role: str | None = None
    outer_policy: LmCachePolicy | None = None  # NEVER or REFRESH, which reach inward.
    outer_sample: int = 0
    outer_fingerprint: str = ""
    limiters: tuple[Limiter, ...] = ()  # Those in which the calls further out hold a slot.
    leading: tuple[Flight, ...] = ()


ambient: ContextVar[Ambient] = ContextVar("lmcache_ambient", default=Ambient())  # noqa: B039


@contextmanager
def within(around: Ambient) -> Iterator[None]:
    token = ambient.set(around)
    try:
        yield
    finally:
        with suppress(ValueError):  # The collector closes an abandoned call in another context.
            ambient.reset(token)


@contextmanager
def scope(
    *, policy: LmCachePolicy | str | None = None, sample: int | None = None, role: str | None = None
) -> Iterator[None]:
    """Sets the policy, sample or role of the cached calls in this block that name none."""
    if sample is not None and (type(sample) is not int or sample < 0):
        raise ValueError(f"sample is {sample!r}; give a whole number from 0 up")
    if role is not None and not isinstance(role, str):
        raise ValueError(f"role is {role!r}; give its name as text")
    around = ambient.get()
    inside = around._replace(
        policy=around.policy if policy is None else LmCachePolicy(policy),
        sample=around.sample if sample is None else sample,
        role=around.role if role is None else role,
    )
    with within(inside):
        yield
