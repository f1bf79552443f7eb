"""`--lm-cache-prune`: drops the recordings that a full, passing run did not ask for.

A folder's recordings serve the tests in that folder alone, so each is judged by its own tests. Its
`shared` ones serve all the tests below it.
"""

from collections.abc import Generator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypedDict

import pytest

from lmcache.support.text import printable
from lmcache.testing.choice import Choice, uses_fixture
from lmcache.testing.recordings import FOLDER, SHARED_FOLDER, Recordings
from lmcache.testing.tally import REPORT_FIELD, Tally

_PARTIAL_RUN_OPTIONS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "lf": "--last-failed",
    "stepwise": "--stepwise",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
}
_WORKER_FIELD = "lmcache_collection"


class _Collection(TypedDict):
    """As plain data, since under xdist only the workers collect."""

    folders: list[str]
    must_pass: dict[str, str]  # The folder of each test that uses recordings, by its id.
    left_out: dict[str, str]  # A test file that gave no tests, by its folder.


class Pruner:
    """Notes what was collected and what passed, and prunes when the run ends."""

    def __init__(self, config: pytest.Config, choice: Choice, tally: Tally) -> None:
        self.lines: list[str] = []
        self._config, self._choice = config, choice
        self._tally = tally
        self._items: list[pytest.Item] = []  # From before any plugin takes some away.
        self._seen = _Collection(folders=[], must_pass={}, left_out={})
        self._used_it: dict[str, str] = {}
        self._passed: set[str] = set()
        self._not_passed: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, object, object]:
        is_ignored = yield
        patterns = self._config.getini("python_files")
        if is_ignored and any(fnmatch(collection_path.name, Path(p).name) for p in patterns):
            self._seen["left_out"][str(collection_path.parent)] = collection_path.name
        return is_ignored

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed and collector.path.is_file():  # As after `importorskip`.
            self._seen["left_out"][str(collector.path.parent)] = collector.path.name
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        usage = getattr(report, REPORT_FIELD, None)
        if usage and not self._choice.captures_all:  # Perhaps through `getfixturevalue`.
            self._used_it[report.nodeid] = usage["test_folder"]
        if not report.passed:
            self._not_passed.add(report.nodeid)
        elif report.when == "call":
            self._passed.add(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        # Every worker collects every test.
        self._seen = getattr(node, "workeroutput", {}).get(_WORKER_FIELD, self._seen)

    @pytest.hookimpl(trylast=True)  # After the plugins that fail a run at its end.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for item in self._items:
            self._seen["folders"].append(str(item.path.parent))
            if self._choice.captures(item) or uses_fixture(item):
                self._seen["must_pass"][item.nodeid] = str(item.path.parent)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_FIELD] = self._seen
        elif why := self._why_partial(session):
            self.lines.append(f"lmcache: nothing was pruned, since {printable(why)}")
        else:
            for path, served in sorted(self._recordings().items()):
                if path.is_dir():
                    self.lines.append(f"lmcache: {printable(self._prune(path, served))}")
            self.lines = self.lines or ["lmcache: there are no recordings to prune"]

    def _recordings(self) -> dict[Path, set[str]]:
        """Each folder of recordings that this run can judge, and the folders of its tests."""
        config, seen = self._config, self._seen
        asked = [(config.invocation_params.dir / each).resolve() for each in config.args]
        if config.args_source is config.ArgsSource.TESTPATHS:
            asked.append(config.rootpath.resolve())
        recordings = {Path(folder, FOLDER): {folder} for folder in seen["folders"]}
        for folder in {*seen["folders"], *seen["left_out"]}:
            for above in (Path(folder), *Path(folder).parents):
                if any(map(above.resolve().is_relative_to, asked)):
                    recordings.setdefault(above / SHARED_FOLDER, set()).add(folder)
        return recordings

    def _why_partial(self, session: pytest.Session) -> str | None:
        config = self._config
        for name, flag in _PARTIAL_RUN_OPTIONS.items():
            if config.getoption(name, None):
                return f"{flag} leaves tests out"
        for override in config.getoption("override_ini", None) or ():
            if override.startswith("python_"):
                return f"-o {override} may leave tests out"
        for argument in config.args:
            if not (config.invocation_params.dir / argument).is_dir():
                return f"{argument} is not a whole folder of tests"
        if session.exitstatus != pytest.ExitCode.OK or session.testsfailed:
            return "the run did not pass"
        if self._tally.policy == "never":
            return "the policy never uses no recordings"
        return None

    def _prune(self, path: Path, test_folders: set[str]) -> str:
        root, store = self._config.rootpath, Recordings(path)
        shown = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        if store.needs_flag() and not self._choice.captures_all:
            return f"{shown} was not pruned, since it was recorded with --lm-cache; give that too"
        for folder, file in self._seen["left_out"].items():
            if folder in test_folders:
                return f"{shown} was not pruned, since {file} was left out"
        for test, folder in (self._seen["must_pass"] | self._used_it).items():
            if folder in test_folders and (test not in self._passed or test in self._not_passed):
                return f"{shown} was not pruned, since {test} did not run to its end"
        try:
            dropped = store.drop_all_but(self._tally.used[str(path)])
        except OSError as error:
            return f"{shown} could not be pruned: {error}"
        return f"pruned {dropped:,} unused recording{'s' * (dropped != 1)} from {shown}"
