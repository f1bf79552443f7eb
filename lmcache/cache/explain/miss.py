"""The message of a cache-only miss."""

import os

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.search import Search
from lmcache.cache.engine.question import Question, shown_fingerprint
from lmcache.cache.explain.nearest import Nearest, find_nearest
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.cache.store import LmCacheStore, ManagedStore
from lmcache.support.text import printable

_SEARCH_SECONDS = 1.0
_DIFFERENCES_SHOWN = 4


async def miss_message(
    store: LmCacheStore,
    question: Question,
    *,
    namespace: str,
    role: str | None,
    sample: int,
    known_cause: str | None,
    masks: Masks = NO_MASKS,
) -> str:
    """`known_cause` is set where an entry was found and could not be used, or had no key."""
    asker = f'role "{role}"' if role else f'model "{question.model}"'
    if not (role or question.model):
        asker = shown_fingerprint(question)
    cause = known_cause or await nearest_in(store, question, namespace, sample, masks)
    # The variable is the remedy only where it is the cause: an argument would still beat it.
    policy = "LMCACHE_POLICY=" if os.environ.get("LMCACHE_POLICY") else "the policy "
    lines = [f"no cached answer for {printable(asker)} (policy cache-only)", cause]
    if not cause.startswith("it is never cached"):
        lines.append(f"run once with {policy}read-write to record it")
    return "\n".join(lines)


async def nearest_in(
    store: LmCacheStore, question: Question, namespace: str, sample: int, masks: Masks = NO_MASKS
) -> str:
    """How the nearest entry differs from the question, or why that cannot be said."""
    if not isinstance(store, ManagedStore):
        return (
            f"a {type(store).__name__} cannot be searched for the nearest entry; "
            "that takes keys(), read() and delete()"
        )
    catalog = catalog_of(store)
    try:
        record = question.record(sample)
        search = Search(
            None, record, shown_fingerprint(question), namespace, seconds=_SEARCH_SECONDS
        )
        nearest = await find_nearest(catalog, search, masks)
    except Exception as error:  # The miss is the news. The error's text may be another's request.
        return f"the search for the nearest entry failed ({type(error).__name__})"
    return _explain(nearest, printable(catalog.location))


def _explain(nearest: Nearest, location: str) -> str:
    entry, differences = nearest.entry, nearest.differences
    if entry is None:  # The same words for an empty store: they must not betray another namespace.
        lines = [f"there are no entries in {location} with a request of this kind and namespace"]
    else:
        opening = f"nearest entry {entry.key[:8]}"
        if not differences:
            lines = [f"{opening} differs in nothing that entries record"]
        elif len(differences) == 1 and differences[0].path in ("endpoint", "sample"):
            lines = [f"{opening} differs only in its {differences[0]}"]
        else:
            lines = [f"{opening} differs at {differences[0]}"]
            lines += [f"  and at {each}" for each in differences[1:_DIFFERENCES_SHOWN]]
            if len(differences) > _DIFFERENCES_SHOWN:
                lines.append(f"  and at {len(differences) - _DIFFERENCES_SHOWN} more")
    if nearest.suggestion:
        lines.append(str(nearest.suggestion))
    elif not nearest.is_complete:
        lines.append(f"  (there was time to search only {nearest.searched:,} entries)")
    return "\n".join(lines)
