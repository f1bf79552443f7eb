"""Fails a test for the recordings that it missed, however its code dealt with that."""

import re
import traceback
from collections.abc import Mapping

import pytest

from lmcache.cache.errors import CacheMissError

_GENERAL_REMEDY = r"(?m)^run once with .*read-write to record it$"


def fail_for(
    misses: list[CacheMissError],
    report: pytest.TestReport,
    raised: BaseException | None,
    remedy: str,
) -> None:
    """`raised` ended this phase of the test, and `remedy` is the option that records."""
    text = "\n\n".join(dict.fromkeys(map(str, misses)))
    text = re.sub(_GENERAL_REMEDY, f"run pytest once with {remedy} to record it", text)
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
    said = str(raised or "")  # An adapter's error quotes the miss.
    return any(str(miss) in said or (key and key == miss.key) for miss in misses)


def _asked_at(file: str, raised: BaseException | None) -> str:
    """The test's own line, in place of a traceback that is nearly all the cache's or an SDK's."""
    frames = traceback.extract_tb(raised.__traceback__) if raised else []
    own = [each for each in frames if each.filename.endswith(file)]
    return f"\n\n{file}:{own[-1].lineno}: {own[-1].line}" if own else ""
