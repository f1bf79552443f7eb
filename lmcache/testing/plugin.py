"""The pytest plugin: the `lm_cache` fixture, its options and its summary line.

pytest loads this in every project that has lmcache installed. So the cache, and the hooks that run
for each test or file, are loaded only by the fixture or the option that needs them.
"""

from __future__ import annotations

import argparse
import os
import time
from typing import TYPE_CHECKING, Any

import pytest

from lmcache.testing.tally import REPORT_FIELD, Tally

if TYPE_CHECKING:
    from lmcache.testing.fixture import LmCacheFixture
    from lmcache.testing.unused import Pruner
    from lmcache.testing.watch import Watch

_RUN = "lmcache-run"
_STARTED = "lmcache_started"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lmcache", "recordings of language-model calls")
    group.addoption(
        "--lm-cache",
        metavar="POLICY",
        type=_policy_name,
        help="read-write, cache-only, refresh, read-only or never. "
        "Default: LMCACHE_POLICY, else cache-only if CI is set, else read-write.",
    )
    group.addoption(
        "--lm-cache-prune",
        action="store_true",
        help="After a full run that passes, delete the recordings that it did not use.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Run(config), _RUN)


@pytest.fixture
def lm_cache(request: pytest.FixtureRequest, _lmcache_watch: Watch) -> LmCacheFixture:
    """`lm_cache(lm)` records answers in lm-recordings/ beside the test, and replays them."""
    return _lmcache_watch.fixture_for(request.node)


# For the session, so that the settings are read before a test's own fixtures change folder.
@pytest.fixture(scope="session")
def _lmcache_watch(pytestconfig: pytest.Config) -> Watch:
    from lmcache.testing.watch import Watch

    run = pytestconfig.pluginmanager.get_plugin(_RUN)
    assert isinstance(run, _Run)
    try:
        watch = Watch(run.policy, run.started)
    except ValueError as error:
        raise pytest.fail.Exception(f"lmcache: {error}", pytrace=False) from None
    if not pytestconfig.pluginmanager.has_plugin("lmcache-watch"):
        pytestconfig.pluginmanager.register(watch, "lmcache-watch")
    return watch


class _Run:
    def __init__(self, config: pytest.Config) -> None:
        self.policy = _asked_policy(config)
        self.started: float = getattr(config, "workerinput", {}).get(_STARTED) or time.time()
        self._tally = Tally()
        self._pruner: Pruner | None = None
        if config.getoption("lm_cache_prune"):
            from lmcache.testing import unused

            self._pruner = unused.Pruner(config, self._tally)
            config.pluginmanager.register(self._pruner)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_STARTED] = self.started

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if usage := getattr(report, REPORT_FIELD, None):
            self._tally.add(usage)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._tally.policy:
            terminalreporter.write_line(self._tally.summary())
        for line in self._pruner.lines if self._pruner else ():
            terminalreporter.write_line(line)


def _asked_policy(config: pytest.Config) -> str:
    """Read at the start, since many suites clear the environment for their tests."""
    in_environment = os.environ.get("LMCACHE_POLICY", "").strip()
    in_ci = os.environ.get("CI", "").strip().lower() not in ("", "0", "false", "no")
    given: str | None = config.getoption("lm_cache")
    if given and in_environment:
        from lmcache.cache.policy import CACHE_ONLY, LmCachePolicy

        try:
            is_offline = LmCachePolicy(in_environment) is CACHE_ONLY
        except ValueError as error:
            raise pytest.UsageError(f"LMCACHE_POLICY: {error}") from None
        return CACHE_ONLY if is_offline else given
    return given or in_environment or ("cache-only" if in_ci else "read-write")


def _policy_name(text: str) -> str:
    from lmcache.cache.policy import LmCachePolicy

    try:
        return str(LmCachePolicy(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
