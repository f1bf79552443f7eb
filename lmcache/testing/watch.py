"""In the process that runs the tests: gives each its recordings, and reports what it did."""

import os
from collections import defaultdict
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from lmcache.cache.masks.folders import add_pytest_folder
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, LmCachePolicy
from lmcache.cache.settings import load_settings
from lmcache.testing.choice import MARKER, Choice, fail_with, options_of, uses_fixture
from lmcache.testing.fixture import LmCacheFixture
from lmcache.testing.misses import fail_for
from lmcache.testing.recordings import FOLDER, SHARED_FOLDER
from lmcache.testing.stretch import Stretch
from lmcache.testing.stretches import Stretches
from lmcache.testing.tally import REPORT_FIELD, Usage

_STRETCH = pytest.StashKey[Stretch | None]()  # There while the test is on the stack.


class Watch:
    """The hooks that begin and end each stretch: see stretch.py."""

    def __init__(self, config: pytest.Config, choice: Choice, asked: str, started: float) -> None:
        """Raises ValueError if the policy or the settings are wrong."""
        if base := config.getoption("basetemp", None):  # Each of xdist's workers has one.
            add_pytest_folder(os.path.realpath(base))
        self._settings = load_settings(policy=LmCachePolicy(asked))
        self._policy = self._settings.policy
        beats_the_option = load_settings(policy=READ_WRITE).forced is CACHE_ONLY
        self._remedy = "LMCACHE_POLICY=read-write" if beats_the_option else "--lm-cache=read-write"
        self._root, self._choice, self._started = config.rootpath, choice, started
        self._running: pytest.Item | None = None
        self._captured_under: defaultdict[object, list[pytest.Item]] = defaultdict(list)
        self._stretches = Stretches()
        config.add_cleanup(self._stretches.close)
        if choice.captures_all:
            # Imports come in any order and any number, so their repeats cannot be counted.
            outside = self._root / SHARED_FOLDER
            self._stretches.push(self._stretch(outside, {"repeats": "same"}, not choice.by_ini))

    def _stretch(self, folder: Path, options: dict[str, Any], needs_flag: bool) -> Stretch:
        return Stretch(folder, self._settings, self._started, options, needs_flag=needs_flag)

    def _begin(self, item: pytest.Item, is_captured: bool, needs_flag: bool) -> None:
        self._end(item)
        self._running, stretch = item, None
        try:
            if is_captured:
                stretch = self._stretch(item.path.parent / FOLDER, options_of(item), needs_flag)
            self._stretches.push(stretch)
        except (ValueError, TypeError, RuntimeError) as error:
            fail_with(error)
        item.stash[_STRETCH] = stretch

    def _end(self, item: pytest.Item) -> None:
        if _STRETCH in item.stash:
            del item.stash[_STRETCH]
            self._stretches.pop()

    def fixture_for(self, item: pytest.Item) -> LmCacheFixture:
        if not item.stash.get(_STRETCH, None) and not item.get_closest_marker(MARKER):
            self._begin(item, True, False)  # It asked through `getfixturevalue`.
        stretch = item.stash.get(_STRETCH, None)
        if stretch is None:  # Its other calls are left alone.
            stretch = self._stretch(item.path.parent / FOLDER, {}, False)
            self._stretches.watch(stretch)
        return stretch.fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        is_captured, needs_flag = self._choice.captures(item), self._choice.needs_flag(item)
        self._begin(item, is_captured, needs_flag)
        # The fixture works without the extra, and the flag may be meant for that alone.
        may_go_on = uses_fixture(item) or (needs_flag and self._policy is not CACHE_ONLY)
        if is_captured and self._stretches.lacking and not may_go_on:
            fail_with(self._stretches.lacking)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._end(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """A fixture that tests share has a stretch of its own, whichever of them comes first."""
        if request.scope == "function":
            return (yield)
        stretch, stretches = self._stretch_of_fixture(fixturedef, request), self._stretches
        stretches.push(stretch)
        request.addfinalizer(stretches.pop)  # Finalizers run from the last: its own come between.
        try:
            return (yield)
        finally:
            stretches.pop()
            request.addfinalizer(partial(stretches.push, stretch))

    def _stretch_of_fixture(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Stretch | None:
        node, choice = request.node, self._choice
        users = [self._running] if self._running else []
        users += (
            item for item in self._captured_under[node] if uses_fixture(item, fixturedef.argname)
        )
        if not (captured := list(filter(choice.captures, users))):
            return None
        if request.scope in ("class", "module"):
            folder = node.path.parent / FOLDER
        else:
            defined_in = self._root / fixturedef.baseid.partition("::")[0]
            folder = (defined_in if defined_in.is_dir() else defined_in.parent) / SHARED_FOLDER
        return self._stretch(folder, options_of(node), all(map(choice.needs_flag, captured)))

    def note_items(self, items: list[pytest.Item]) -> None:
        self._captured_under.clear()
        for item in filter(self._choice.captures, items):
            for node in item.listchain():
                self._captured_under[node].append(item)

    # Outermost, so that it has the last word over xfail.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        watched = self._stretches.watched
        if misses := [miss for each in watched for miss in each.take_misses()]:
            fail_for(misses, report, call.excinfo.value if call.excinfo else None, self._remedy)
        if call.when == "teardown" and watched:
            # On the report, because that is what reaches xdist's controller.
            usage = Usage(
                policy=str(self._policy),
                test_folder=str(item.path.parent),
                stretches=[each.take_keys() for each in watched],
                lacking=str(self._stretches.lacking or ""),
            )
            setattr(report, REPORT_FIELD, usage)
            self._stretches.forget_the_ended()
        return report
