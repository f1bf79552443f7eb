"""Recognises the mocks that libraries put below the hooks. Their answers are not a model's."""

from __future__ import annotations

_MOCKS = ("respx", "vcr", "pytest_httpx", "aioresponses", "pook", "mock")


def is_mock(*parts: object) -> bool:
    """Whether any of these functions or classes is a mock. Tracers patch the same places."""
    for part in parts:
        # `wraps` gives a function another's module, but not its globals.
        name = getattr(part, "__globals__", {}).get("__name__") or getattr(part, "__module__", "")
        if name == "unittest.mock" or str(name).partition(".")[0] in _MOCKS:
            return True
    return False
