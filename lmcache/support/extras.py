"""The error for an optional dependency that is not installed."""


def missing_extra(extra: str, needed_for: str) -> ImportError:
    return ImportError(
        f"{needed_for} needs the {extra!r} extra: reinstall lmcache-responses with [{extra}]"
    )
