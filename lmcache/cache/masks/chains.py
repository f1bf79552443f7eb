"""Conversations that go on from a handle, such as `previous_response_id`, and not from their text.

A later request need not have the values that its answer uses, so it inherits them.
"""

from lmcache.cache.entry import Answer, HttpResponse, LmCacheEntry
from lmcache.cache.keys.record import digest
from lmcache.cache.masks.request import Found, Link, Masked
from lmcache.support.process import LOCK
from lmcache.wire.api import Api

_REMEMBERED = 10_000


def handle_of(answer: Answer, api: Api | None) -> str | None:
    return api.handle_in(answer.body) if api and isinstance(answer, HttpResponse) else None


def values_digest(masked: Masked) -> str:
    return digest([value for _, value in _inherited(masked)])


def _inherited(masked: Masked) -> list[Found]:
    return [each for each in masked.values if each[0].equality_counts]


class Chains:
    """The handles that one engine has lately given out with masked answers."""

    def __init__(self) -> None:
        self._links: dict[str, Link] = {}

    def follow(self, handle: str | None) -> Link | None:
        if link := self._links.get(handle or ""):
            link.was_followed = True
        return link

    def note(self, entry: LmCacheEntry, masked: Masked | None) -> None:
        """The request `masked` has been given this entry's answer."""
        if not (masked and (handle := handle_of(entry.response, masked.api))):
            return
        behind = entry.masks and entry.masks.behind_handle
        link = Link(_inherited(masked), is_stale=bool(behind) and behind != values_digest(masked))
        with LOCK:
            if earlier := self._links.pop(handle, None):
                is_waiting = not earlier.was_followed and earlier.values != link.values
                link.is_shared = earlier.is_shared or is_waiting
            if link.values:
                self._links[handle] = link
            if len(self._links) > _REMEMBERED:
                del self._links[next(iter(self._links))]
