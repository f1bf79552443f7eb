"""An entry's JSON, cut before its request, for a store that keeps the two apart."""

from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json

from lmcache.cache.entry import LmCacheEntry, deep_request, dump_entry, with_fields
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.record import Record
from lmcache.lm.frozen import freeze

_OPENING = '{"version":1,"key":"'
_PLAIN_FIELDS = LmCacheEntry.model_fields.keys() - {"masks", "request"}


class CutEntry(NamedTuple):
    """`body` is the JSON of `answer`, which is the entry less its request."""

    answer: LmCacheEntry
    body: bytes
    request: Record | None

    def whole(self) -> LmCacheEntry:
        request = None if self.request is None else freeze(self.request)
        return with_fields(self.answer, request=request)


def cut(text: str) -> CutEntry:
    """Raises as `LmCacheEntry.from_bytes` does."""
    with suppress(DamagedEntryError, NewerEntryError, ValueError):  # The whole text tells.
        if as_written := _cut_as_written(text):
            return as_written
    entry = LmCacheEntry.from_bytes(text)
    return CutEntry(entry, dump_entry(entry, request=False), entry.request)


def _cut_as_written(text: str) -> CutEntry | None:
    """An entry as `dump_entry` wrote it need not be written again."""
    start, _, rest = text.partition(',"request":')
    # A search for text in a store counts on nothing being escaped without need.
    if not (start.startswith(_OPENING) and rest.endswith("}")) or "\\u" in start or "\\/" in start:
        return None
    body = f"{start}}}".encode()
    answer, request = LmCacheEntry.from_bytes(body), from_json(rest[:-1])
    is_plain = answer.__pydantic_fields_set__ == _PLAIN_FIELDS and type(request) is dict
    return CutEntry(answer, body, request) if is_plain and not deep_request(request) else None
