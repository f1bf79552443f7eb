"""Finding entries, reading one, and saying why it was a miss."""

import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Catalog, Filter, Found
from lmcache.cache.backend.search import Search
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import shared_start
from lmcache.cache.explain.diff_text import Difference
from lmcache.cache.explain.masked_diff import masks_of
from lmcache.cache.explain.nearest import find_nearest
from lmcache.cache.explain.suggestion import Suggestion
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.settings import load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.manage import readable

_MATCHES_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """How `entry` differs from `nearest`, which is None if no earlier entry can be compared.

    What `entry.masks` left out of the key is no difference. `suggestion` has the masks or fields
    with which `nearest` would have been a hit, if there are any.
    """

    entry: LmCacheEntry
    nearest: LmCacheEntry | None
    differences: tuple[Difference, ...]
    suggestion: Suggestion | None = None


async def list_entries(
    store: LmCacheStore,
    *,
    provider: str | None = None,
    model: str | None = None,
    role: str | None = None,
    older_than: timedelta | None = None,
    newer_than: timedelta | None = None,
    text: str | None = None,
    limit: int | None = None,
) -> AsyncIterator[LmCacheEntry]:
    """From the newest down. `text` is sought, in either case, in the messages and the answer."""
    now = time.time()
    check_count("limit", limit)
    wanted = Filter(
        provider,
        model,
        role,
        made_from=now - seconds_in("newer_than", newer_than),
        made_by=inf if older_than is None else now - seconds_in("older_than", older_than),
    )
    left = inf if limit is None else limit
    async for _, entry, _ in find_entries(store, wanted, text or ""):
        if entry and left:
            yield entry
            left -= 1
        if not left:
            return


async def find_entries(
    store: LmCacheStore, wanted: Filter, text: str = "", skip: int = 0
) -> AsyncIterator[Found]:
    """From the newest down, less the first `skip`. With no `text`, damaged entries come too."""
    catalog = catalog_of(store)
    async for keys in catalog.newest(wanted, text):
        if not text:  # Those skipped need not be read.
            keys, skip = keys[skip:], max(0, skip - len(keys))
        async for found in catalog.read_many(keys):
            if not text or (found.entry and _holds(found.entry, text.lower())):
                if not skip:
                    yield found
                skip = max(0, skip - 1)


def _holds(entry: LmCacheEntry, text: str) -> bool:
    texts = [*map(readable.text_of, readable.conversation(entry)), readable.answer(entry)]
    return any(text in each.lower() for each in texts)


async def read_entry(store: LmCacheStore, key: str) -> LmCacheEntry:
    """The entry whose key starts with `key`, with its request, even if it has expired."""
    catalog = catalog_of(store)
    entry = await catalog.read(await whole_key(catalog, key))
    if entry is None:
        raise ValueError(f"entry {key} has just been removed from {catalog.location}")
    return entry


async def why(store: LmCacheStore, key: str | None = None) -> Explanation:
    """How an entry's request, by default the newest's, differs from the nearest earlier one."""
    catalog = catalog_of(store)
    if key is not None:
        entry = await read_entry(store, key)
    elif newest := [each async for each in list_entries(store, limit=1)]:
        entry = newest[0]
    else:
        raise ValueError(f"there are no entries in {catalog.location}")
    if entry.request is None:
        raise ValueError(f"entry {entry.key[:8]} was stored without its request")
    made = entry.created_at.timestamp()
    search = Search(
        entry.key,
        entry.request,
        entry.fingerprint,
        entry.namespace,
        made_by=made,
        any_namespace=True,
    )
    nearest = await find_nearest(catalog, search, masks_of(entry))
    suggestion = nearest.suggestion
    if suggestion:  # The entry knows only the masks that matched it.
        chosen = load_settings().masks
        suggestion = suggestion.after(chosen.names, chosen.field_names)
    return Explanation(
        entry=entry,
        nearest=nearest.entry,
        differences=tuple(nearest.differences),
        suggestion=suggestion,
    )


async def whole_key(catalog: Catalog, prefix: str) -> LmCacheKey:
    """Raises ValueError unless exactly one key starts with `prefix`."""
    digits = prefix.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,64}", digits):
        raise ValueError(f"{prefix!r} is not a key; give its 64 hex digits, or the first few")
    keys = []
    async for key in catalog.keys(digits):
        keys.append(key)
        if len(keys) > _MATCHES_NAMED:
            break
    if not keys:
        raise ValueError(f"no key starts with {digits} in {catalog.location}")
    if len(keys) > 1:
        width = max(8, shared_start(min(keys), max(keys)) + 4)
        named = ", ".join(sorted(key[:width] for key in keys[:_MATCHES_NAMED]))
        more = " and more" if len(keys) > _MATCHES_NAMED else ""
        raise ValueError(f"{digits} is ambiguous: it starts {named}{more}; give more digits")
    return keys[0]


def seconds_in(name: str, age: timedelta | None) -> float:
    """No age is an endless one."""
    if age is None:
        return inf
    if not isinstance(age, timedelta) or age < timedelta(0):
        raise ValueError(
            f"{name} is {age!r}; give a timedelta from 0 up, such as timedelta(days=7)"
        )
    return age.total_seconds()


def check_count(name: str, count: int | None) -> None:
    if count is not None and (type(count) is not int or count < 0):
        raise ValueError(f"{name} is {count!r}; give a whole number from 0 up")
