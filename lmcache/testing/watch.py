"""In the process that runs the tests: sets up `lm_cache`, and puts what it did on their reports."""

import re
import traceback
from collections.abc import Generator, Mapping

import pytest

from lmcache.cache.engine.events import listeners_to_all
from lmcache.cache.errors import CacheMissError
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, REFRESH, LmCachePolicy
from lmcache.cache.settings import load_settings
from lmcache.testing.fixture import LmCacheFixture
from lmcache.testing.recordings import FOLDER, Recordings
from lmcache.testing.tally import REPORT_FIELD, Usage

_RECORDINGS = pytest.StashKey[Recordings]()
_GENERAL_REMEDY = r"(?m)^run once with .*read-write to record it$"


class Watch:
    def __init__(self, asked: str, started: float) -> None:
        """Raises ValueError if the policy or the settings are wrong."""
        self._policy = load_settings(policy=LmCachePolicy(asked)).policy
        self._stale_before = started if self._policy is REFRESH else None
        beats_the_option = load_settings(policy=READ_WRITE).forced is CACHE_ONLY
        self._remedy = "LMCACHE_POLICY=read-write" if beats_the_option else "--lm-cache=read-write"

    def fixture_for(self, item: pytest.Item) -> LmCacheFixture:
        store = item.stash[_RECORDINGS] = Recordings(item.path.parent / FOLDER, self._stale_before)
        listeners_to_all.append(store.note_miss)
        item.addfinalizer(lambda: listeners_to_all.remove(store.note_miss))
        return LmCacheFixture(store, READ_WRITE if self._policy is REFRESH else self._policy)

    # Outermost, so that it has the last word over xfail.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        store = item.stash.get(_RECORDINGS, None)
        if store is not None:
            # Under any other policy, a miss is that of a call which asked for cache-only itself.
            if self._policy is CACHE_ONLY:
                self._fail_on_misses(report, call.excinfo.value if call.excinfo else None, store)
            if call.when == "teardown":
                # On the report, because that is what reaches xdist's controller.
                setattr(report, REPORT_FIELD, self._usage(item, store))
                del item.stash[_RECORDINGS]
        return report

    def _usage(self, item: pytest.Item, store: Recordings) -> Usage:
        prices = {key: entry.cost.usd for key, entry in store.written.items()}
        return Usage(
            policy=str(self._policy),
            test_folder=str(item.path.parent),
            asked=list(store.asked),
            found=list(store.found),
            written={key: None if usd is None else str(usd) for key, usd in prices.items()},
        )

    def _fail_on_misses(
        self, report: pytest.TestReport, raised: BaseException | None, store: Recordings
    ) -> None:
        misses, store.misses = store.misses, []
        if not misses:
            return
        store.found -= {miss.key for miss in misses}
        text = "\n\n".join(dict.fromkeys(map(str, misses)))
        text = re.sub(_GENERAL_REMEDY, f"run pytest once with {self._remedy} to record it", text)
        if not report.failed or _is_one_of(misses, raised):
            report.longrepr = text + _asked_at(report.location[0], raised)
        elif add_section := getattr(report.longrepr, "addsection", None):
            add_section("missing recordings", text)
        else:
            report.longrepr = f"{report.longrepr}\n\n{text}"
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)


def _is_one_of(misses: list[CacheMissError], raised: BaseException | None) -> bool:
    """An SDK raises an error of its own, on the response that names the key which missed."""
    headers = getattr(getattr(raised, "response", None), "headers", None)
    key = headers.get("x-lmcache-key") if isinstance(headers, Mapping) else None
    return any(raised is miss or (key and key == miss.key) for miss in misses)


def _asked_at(file: str, raised: BaseException | None) -> str:
    """The test's own line, in place of a traceback that is nearly all the cache's or an SDK's."""
    frames = traceback.extract_tb(raised.__traceback__) if raised else []
    own = [each for each in frames if each.filename.endswith(file)]
    return f"\n\n{file}:{own[-1].lineno}: {own[-1].line}" if own else ""
