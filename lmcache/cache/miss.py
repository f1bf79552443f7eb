"""The message of a cache-only miss."""

from lmcache.cache.question import Question
from lmcache.cache.report import printable
from lmcache.cache.store import LmCacheStore


async def miss_message(
    store: LmCacheStore,
    question: Question,
    *,
    namespace: str,
    role: str | None,
    sample: int,
    known_cause: str | None,
) -> str:
    """`known_cause` is set where an entry was found and could not be used, or had no key."""
    asker = f'role "{role}"' if role else f'model "{question.model}"'
    lines = [
        f"no cached answer for {printable(asker)} (policy cache-only)",
        known_cause,
        "run once with the policy read-write to record it",
    ]
    return "\n".join(line for line in lines if line)
