"""What a whole pytest run did with its recordings, added up from the reports of its tests."""

from collections import defaultdict
from decimal import Decimal
from typing import TypedDict

from lmcache.support.text import printable

REPORT_FIELD = "lmcache_usage"


class Keys(TypedDict):
    """What was done with one folder of recordings.

    `used` are all the keys that were looked up, and the others those that calls ended with.
    `written` has each one's dollars.
    """

    folder: str
    may_have_swapped: bool  # Concurrent callers may have got each other's repeats.
    used: list[str]
    not_found: list[str]
    found: list[str]
    written: dict[str, str | None]


class Usage(TypedDict):
    """What a test and its fixtures did, as plain data that xdist can send."""

    policy: str
    test_folder: str
    stretches: list[Keys]
    lacking: str  # Why HTTP clients could not be captured.


class Tally:
    """It counts recordings and not calls, so no figure depends on which worker was first."""

    def __init__(self) -> None:
        self.policy: str | None = None
        self.used: defaultdict[str, set[str]] = defaultdict(set)
        self._not_found: set[tuple[str, str]] = set()
        self._found: set[tuple[str, str]] = set()
        self._written: set[tuple[str, str]] = set()
        self._prices: list[str | None] = []
        self._lacking = ""
        self._swapping: set[str] = set()

    def add(self, test: str, usage: Usage) -> None:
        self.policy, self._lacking = usage["policy"], usage["lacking"] or self._lacking
        for keys in usage["stretches"]:
            folder = keys["folder"]
            if keys["may_have_swapped"]:
                self._swapping.add(test)
            self.used[folder].update(keys["used"])
            self._not_found.update((folder, key) for key in keys["not_found"])
            self._found.update((folder, key) for key in keys["found"])
            self._written.update((folder, key) for key in keys["written"])
            self._prices += keys["written"].values()

    def lines(self) -> list[str]:
        lines = [self._summary()] if self.policy else []
        if tests := sorted(self._swapping):
            others = f" and {len(tests) - 1:,} more" if tests[1:] else ""
            lines.append(
                f"lmcache: concurrent workers that ask the same thing may get each other's answers "
                f"in {printable(tests[0])}{others}; give each worker its own scope(sample=N)"
            )
        if self._lacking:
            lines.append(f"lmcache: HTTP clients were not captured, since {self._lacking}")
        return lines

    def _summary(self) -> str:
        if self.policy == "never":
            return "lmcache (never): every call was live, and none was recorded"
        replayed, recorded = len(self._found - self._written), len(self._written)
        missing = len(self._not_found - self._found - self._written)
        known = [Decimal(usd) for usd in self._prices if usd is not None]
        spent = f" for ${sum(known):,.4f}{'+' * (None in self._prices)}" if known else ""
        return (
            f"lmcache ({self.policy}): {replayed:,} replayed, {recorded:,} recorded{spent}, "
            f"{missing:,} missing"
        )
