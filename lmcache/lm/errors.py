"""What `complete` raises."""


class LmError(Exception):
    """A call gave no answer."""


class LmProviderError(LmError):
    """The provider failed. `status` is its HTTP status, or None if there was no such reply."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def missing_extra(extra: str, needed_for: str) -> ImportError:
    return ImportError(
        f"{needed_for} needs the {extra!r} extra: reinstall lmcache-responses with [{extra}]"
    )
