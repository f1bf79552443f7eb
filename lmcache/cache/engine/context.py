"""What a call takes from the code around it: a `scope` block, or a cached call further out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.merging.lease import Lease
from lmcache.cache.policy import LmCachePolicy

T = TypeVar("T")

LONGEST_LABEL = 500


@dataclass
class OuterCall:
    """A live call, as the cached calls that its provider makes see it. They report back here."""

    policy: LmCachePolicy
    sample: int
    fingerprint: str
    namespace: str
    lease: Lease
    limiter: object
    ledger: object
    nested: list[CallEvent] = field(default_factory=list)  # Those counted in the same ledger.
    expires_at: float | None = None  # When the first of the entries that it rests on does.


class CallContext(NamedTuple):
    """The choices of the enclosing scopes, and the enclosing live calls from the outermost in."""

    policy: LmCachePolicy | None = None
    sample: int | None = None
    role: str | None = None
    outer: tuple[OuterCall, ...] = ()
    label: str | None = None


PLAIN = CallContext()
call_context = ContextVar("lmcache_call_context", default=PLAIN)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # The collector closes an abandoned call in another context.
            variable.reset(token)


@contextmanager
def scope(
    *,
    policy: LmCachePolicy | str | None = None,
    sample: int | None = None,
    role: str | None = None,
    label: str | int | None = None,
) -> Iterator[None]:
    """Sets the policy, sample or role of the cached calls in this block that name none.

    `label` says what they are about, such as a problem's id. It is recorded, and not keyed.
    """
    if sample is not None and (type(sample) is not int or sample < 0):
        raise ValueError(f"sample is {sample!r}; give a whole number from 0 up")
    if role is not None and not isinstance(role, str):
        raise ValueError(f"role is {role!r}; give its name as text")
    if label is not None and (not isinstance(label, str | int) or len(str(label)) > LONGEST_LABEL):
        raise ValueError(f"a label is text or a number, of {LONGEST_LABEL} characters at most")
    around = call_context.get()
    inside = around._replace(
        policy=around.policy if policy is None else LmCachePolicy(policy),
        sample=around.sample if sample is None else sample,
        role=around.role if role is None else role,
        label=around.label if label is None else str(label),
    )
    with setting(call_context, inside):
        yield
