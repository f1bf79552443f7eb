"""Which tests have their model calls captured, and with what options."""

from typing import Any, NoReturn

import pytest

MARKER = FIXTURE = "lm_cache"
INI_OPTION = "lm_cache_capture"
OPTIONS = ("namespace", "repeats", "masks", "ignore_fields", "ignore_headers", "cache_paths")


class Choice:
    """What the command line and the ini file say. A test's marker has the last word."""

    def __init__(self, config: pytest.Config) -> None:
        self._by_flag = config.getoption("lm_cache") is not None
        try:
            self.by_ini: bool = config.getini(INI_OPTION)
        except (TypeError, ValueError):
            raise pytest.UsageError(f"{INI_OPTION} must be true or false") from None
        self.captures_all = self._by_flag or self.by_ini

    def captures(self, item: pytest.Item) -> bool:
        if marker := item.get_closest_marker(MARKER):
            return marker.args != (False,)
        return self.captures_all or uses_fixture(item)

    def needs_flag(self, item: pytest.Item) -> bool:
        """Whether a run without `--lm-cache` would not capture it."""
        return not (self.by_ini or item.get_closest_marker(MARKER) or uses_fixture(item))


def uses_fixture(item: pytest.Item, name: str = FIXTURE) -> bool:
    return isinstance(item, pytest.Function) and name in item.fixturenames


def options_of(node: pytest.Item | pytest.Collector) -> dict[str, Any]:
    """Those of all the markers around `node`, where the nearest wins. Raises ValueError."""
    options: dict[str, Any] = {}
    for marker in node.iter_markers(MARKER):
        if marker.args not in ((), (True,), (False,)) or marker.kwargs.keys() - set(OPTIONS):
            raise ValueError(
                f"@pytest.mark.{MARKER} takes False, to leave a test's calls alone, and the "
                f"options {', '.join(OPTIONS)}"
            )
        options = {**marker.kwargs, **options}
    return options


def fail_with(error: Exception) -> NoReturn:
    """Fails the test for a mistake in how it is set up."""
    raise pytest.fail.Exception(f"lmcache: {error}", pytrace=False) from None
