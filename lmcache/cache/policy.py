"""The five policies, and what each allows."""

from enum import StrEnum


class LmCachePolicy(StrEnum):
    """As text, any usual spelling works: `ReadWrite`, `read-write`, `READ_WRITE`."""

    NEVER = "never"
    READ_WRITE = "read-write"
    READ_ONLY = "read-only"
    CACHE_ONLY = "cache-only"
    REFRESH = "refresh"

    @classmethod
    def _missing_(cls, value: object) -> "LmCachePolicy":
        for policy in cls:
            if isinstance(value, str) and _bare(value) == _bare(policy):
                return policy
        raise ValueError(f"unknown cache policy {value!r}; use one of {', '.join(cls)}")


def _bare(spelling: str) -> str:
    return "".join(letter for letter in spelling.lower() if letter not in "-_ ")


NEVER, READ_WRITE, READ_ONLY, CACHE_ONLY, REFRESH = LmCachePolicy

READS = frozenset({READ_WRITE, READ_ONLY, CACHE_ONLY})
WRITES = frozenset({READ_WRITE, REFRESH})
