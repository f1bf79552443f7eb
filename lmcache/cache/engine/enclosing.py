"""What the caches of this process tell a run that catches their HTTP calls further out.

The hooks of `lmcache run` use it, and may be of another release: add to it, and change nothing.
"""

from collections.abc import Callable
from typing import Any

from lmcache.cache.engine.context import call_context
from lmcache.cache.engine.events import CallEvent, listeners_to_all
from lmcache.cache.errors import CacheMissError

Outcome = dict[str, Any]

invitation: dict[str, Any] = {}
"""Filled in by the hooks: how a run of this process joins the record of `lmcache run`."""


def is_handled() -> bool:
    """Whether this code is sending a call that has had its cache."""
    return bool(call_context.get().outer)


def controls() -> dict[str, str]:
    """The enclosing scopes, by the names that they have in `x-lmcache-` headers."""
    context = call_context.get()
    chosen: dict[str, object] = {"role": context.role, "label": context.label}
    if not context.outer:
        chosen |= {"policy": context.policy, "sample": context.sample}
    return {name: str(value) for name, value in chosen.items() if value is not None}


def outcome_of(event: CallEvent) -> Outcome:
    """What became of a call, as JSON data."""
    is_refused = isinstance(event.error, CacheMissError)
    return {
        "role": event.role,
        "model": event.question.model,
        "status": event.status.value,
        "reason": event.reason,
        "key": event.key,
        "label": event.label,
        "run": event.run,
        "spent": event.spent.model_dump(mode="json"),
        "saved": event.saved.model_dump(mode="json"),
        "has_failed": event.error is not None,
        "refusal": str(event.error) if is_refused else None,
    }


def listen(tell: Callable[[Outcome], None]) -> None:
    """Tells of each call from now on, but for those that another call makes."""
    listeners_to_all.append(lambda event: None if is_handled() else tell(outcome_of(event)))
