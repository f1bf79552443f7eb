"""Reading many entries of any managed store, in batches, without stopping at a bad one."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import ManagedStore

_KEYS_PER_BATCH = 500


class Found(NamedTuple):
    """What is filed under a key: an entry, or else why it cannot be used."""

    key: LmCacheKey
    entry: LmCacheEntry | None
    fault: LmCacheError | None = None


async def key_batches(store: ManagedStore) -> AsyncIterator[list[LmCacheKey]]:
    batch = []
    async for key in store.keys():
        batch.append(key)
        if len(batch) == _KEYS_PER_BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


async def scan(store: ManagedStore, *, full: bool = True) -> AsyncIterator[Found]:
    """Every entry. Unless `full`, the requests may be left out."""
    async for keys in key_batches(store):
        async for found in read_many(store, keys, full=full):
            yield found


async def read_many(
    store: ManagedStore, keys: Sequence[LmCacheKey], *, full: bool = True
) -> AsyncIterator[Found]:
    """In the order given, less the keys that have no entry."""
    read_some = getattr(store, "_read_some", None)  # See stores/base.py.
    done = 0
    while done < len(keys):
        some = await read_some(keys[done:], full) if read_some else [await _read(store, keys[done])]
        done += len(some)
        for found in some:
            if found.entry or found.fault:
                yield found


async def _read(store: ManagedStore, key: LmCacheKey) -> Found:
    try:
        entry = await store.read(key)
    except (DamagedEntryError, NewerEntryError) as fault:
        return Found(key, None, fault)
    except LmCacheError as error:  # All that the protocol asks a store to raise for a bad entry.
        return Found(key, None, DamagedEntryError(f"entry {key[:8]} is unusable: {error}"))
    if entry is not None and entry.key != key:
        fault_text = f"entry {key[:8]} is damaged: it is the entry of key {entry.key[:8]}"
        return Found(key, None, DamagedEntryError(fault_text))
    return Found(key, entry)
