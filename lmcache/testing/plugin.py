"""The pytest plugin: the `lm_cache` fixture and marker, their options and its summary line.

pytest loads this in every project that has lmcache installed. So the cache, and the hooks that run
for each test or file, are loaded only by a test or an option that needs them.
"""

from __future__ import annotations

import os
import time
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pytest

from lmcache.testing.choice import INI_OPTION, MARKER, Choice, fail_with, uses_fixture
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
        nargs="?",
        const="",
        help="Record and replay the model calls of every test. POLICY is read-write, cache-only, "
        "refresh, read-only or never. "
        "Default: LMCACHE_POLICY, else cache-only if CI is set, else read-write.",
    )
    parser.addini(
        INI_OPTION, "Record and replay the model calls of every test.", type="bool", default=False
    )
    group.addoption(
        "--lm-cache-prune",
        action="store_true",
        help="After a full run that passes, delete the recordings that it did not use.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """In `--lm-cache tests/`, what follows the option is a path to test, and not its policy."""
    for place, (option, following) in enumerate(pairwise(args)):
        if option == "--lm-cache" and _is_test_path(following):
            args[place] = "--lm-cache="
            early_config.known_args_namespace.file_or_dir.append(following)  # For its conftests.


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(on=True, /, **options): record and replay the test's model calls, "
        "or with False leave them alone.",
    )
    config.pluginmanager.register(_Run(config), _RUN)


@pytest.fixture
def lm_cache(request: pytest.FixtureRequest) -> LmCacheFixture:
    """Records the test's model calls in lm-recordings/ beside it, and replays them.

    `lm_cache(lm)` does so for any `Lm`.
    """
    run = request.config.pluginmanager.get_plugin(_RUN)
    assert isinstance(run, _Run)
    try:
        watch = run.watch()
    except ValueError as error:
        fail_with(error)
    return watch.fixture_for(request.node)


class _Run:
    """The hooks that every run has."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._choice = config, Choice(config)
        self._watch: Watch | None = None
        self.policy = _asked_policy(config)
        self.started: float = getattr(config, "workerinput", {}).get(_STARTED) or time.time()
        self._tally = Tally()
        self._pruner: Pruner | None = None
        if config.getoption("lm_cache_prune"):
            from lmcache.testing import unused

            self._pruner = unused.Pruner(config, self._choice, self._tally)
            config.pluginmanager.register(self._pruner)
        if self._choice.captures_all:
            try:
                self.watch()
            except (ValueError, RuntimeError) as error:
                raise pytest.UsageError(f"lmcache: {error}") from None

    def watch(self) -> Watch:
        """Raises ValueError if the policy or the settings are wrong."""
        if self._watch is None:
            from lmcache.testing.watch import Watch

            self._watch = Watch(self._config, self._choice, self.policy, self.started)
            self._config.pluginmanager.register(self._watch, "lmcache-watch")
        return self._watch

    # Now, so that the settings are read before a test's own fixtures change folder.
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(self._choice.captures(item) or uses_fixture(item) for item in session.items):
            try:
                self.watch().note_items(session.items)
            except ValueError as error:
                self._config.pluginmanager.register(_Refusal(self._choice, error))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_STARTED] = self.started

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if usage := getattr(report, REPORT_FIELD, None):
            self._tally.add(report.nodeid, usage)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._tally.lines() + (self._pruner.lines if self._pruner else []):
            terminalreporter.write_line(line)


class _Refusal:
    """With wrong settings, the tests that would be captured fail and the others run."""

    def __init__(self, choice: Choice, error: ValueError) -> None:
        self._choice, self._error = choice, error

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._choice.captures(item):
            fail_with(self._error)


def _asked_policy(config: pytest.Config) -> str:
    """Read at the start, since many suites clear the environment for their tests."""
    in_environment = os.environ.get("LMCACHE_POLICY", "").strip()
    in_ci = os.environ.get("CI", "").strip().lower() not in ("", "0", "false", "no")
    given = _policy_name(config.getoption("lm_cache") or "")
    if given and in_environment:
        from lmcache.cache.policy import CACHE_ONLY, LmCachePolicy

        try:
            is_offline = LmCachePolicy(in_environment) is CACHE_ONLY
        except ValueError as error:
            raise pytest.UsageError(f"LMCACHE_POLICY: {error}") from None
        return CACHE_ONLY if is_offline else given
    return given or in_environment or ("cache-only" if in_ci else "read-write")


def _policy_name(text: str) -> str:
    if not text:
        return ""
    from lmcache.cache.policy import LmCachePolicy

    try:
        return str(LmCachePolicy(text))
    except ValueError as error:
        raise pytest.UsageError(f"--lm-cache: {error}") from None


def _is_test_path(text: str) -> bool:
    """A policy's name is a policy, even beside a folder of that name."""
    try:
        _policy_name(text)
    except pytest.UsageError:
        return os.path.exists(text.partition("::")[0])
    return False
