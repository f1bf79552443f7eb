"""What a whole pytest run did with its recordings, added up from the reports of its tests."""

from collections import defaultdict
from decimal import Decimal
from typing import TypedDict

REPORT_FIELD = "lmcache_usage"


class Usage(TypedDict):
    """One test's keys, as plain data that xdist can send. `written` has each one's dollars."""

    policy: str
    test_folder: str
    asked: list[str]
    found: list[str]
    written: dict[str, str | None]


class Tally:
    """It counts recordings and not calls, so no figure depends on which worker was first."""

    def __init__(self) -> None:
        self.policy: str | None = None
        self.asked: defaultdict[str, set[str]] = defaultdict(set)
        self._found: set[tuple[str, str]] = set()
        self._written: set[tuple[str, str]] = set()
        self._prices: list[str | None] = []

    def add(self, usage: Usage) -> None:
        folder = usage["test_folder"]
        self.policy = usage["policy"]
        self.asked[folder].update(usage["asked"])
        self._found.update((folder, key) for key in usage["found"])
        self._written.update((folder, key) for key in usage["written"])
        self._prices += usage["written"].values()

    def summary(self) -> str:
        if self.policy == "never":
            return "lmcache (never): every call was live, and none was recorded"
        replayed, recorded = len(self._found - self._written), len(self._written)
        missing = sum(map(len, self.asked.values())) - replayed - recorded
        known = [Decimal(usd) for usd in self._prices if usd is not None]
        spent = f" for ${sum(known):,.4f}{'+' * (None in self._prices)}" if known else ""
        return (
            f"lmcache ({self.policy}): {replayed:,} replayed, {recorded:,} recorded{spent}, "
            f"{missing:,} missing"
        )
