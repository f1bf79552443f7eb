"""What `complete` raises."""


class LmError(Exception):
    """A call gave no answer."""


class LmProviderError(LmError):
    """The provider failed. `status` is its HTTP status, or None if there was no such reply."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
