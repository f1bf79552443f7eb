"""Durations, sizes and counts, as people type them and as they read them."""

import re
from datetime import timedelta
from decimal import Decimal

_HOUR = 3600
_SECONDS_IN = {"h": _HOUR, "d": 24 * _HOUR, "w": 7 * 24 * _HOUR, "y": 365 * 24 * _HOUR}
_SHOWN_FROM = {"y": _SECONDS_IN["y"], "d": 48 * _HOUR, "h": _HOUR, "min": 60, "s": 0}
_PREFIXES = ("", "k", "m", "g", "t")
_NUMBER = r"\s*([0-9]{1,15}(?:\.[0-9]+)?) ?"


def parse_duration(option: str, text: str | None) -> timedelta | None:
    if text is None:
        return None
    # Not "m", which is minutes to some and months to others.
    found = re.fullmatch(rf"{_NUMBER}([hdwy])\s*", text.lower())
    if not found:
        raise ValueError(f"{option} is {text!r}; give a number and h, d, w or y, such as 7d")
    seconds = float(found[1]) * _SECONDS_IN[found[2]]
    return timedelta(seconds=min(seconds, 10_000 * _SECONDS_IN["y"]))


def parse_size(option: str, text: str | None) -> int | None:
    if text is None:
        return None
    # A bare 500 that meant megabytes would empty the cache.
    found = re.fullmatch(rf"{_NUMBER}(?:b|([kmgt])(i?)b?)\s*", text.lower())
    if not found:
        raise ValueError(f"{option} is {text!r}; give a number and a unit, such as 500MB or 1GiB")
    base: int = (1024 if found[3] else 1000) ** _PREFIXES.index(found[2] or "")
    return int(Decimal(found[1]) * base)


def size(count: float) -> str:
    number, prefix = _scaled(count)
    return f"{number} {'k' if prefix == 'k' else prefix.upper()}B"


def amount(count: int) -> str:
    if count < 100_000:
        return f"{count:,}"
    number, prefix = _scaled(count)
    return number + {"k": "k", "m": "M", "g": "B", "t": "T"}[prefix]


def _scaled(count: float) -> tuple[str, str]:
    power = 0
    while count >= 999.5 and power < len(_PREFIXES) - 1:
        count, power = count / 1000, power + 1
    return f"{count:.1f}" if power and count < 99.95 else f"{count:.0f}", _PREFIXES[power]


def duration(seconds: float, decimals: int = 0) -> str:
    """Whole numbers round down, so `--older-than 7d` takes every entry that is shown as 7d."""
    seconds = max(seconds, 0)
    unit = next(unit for unit, least in _SHOWN_FROM.items() if seconds >= least)
    number = seconds / {**_SECONDS_IN, "min": 60, "s": 1}[unit]
    return f"{number:.{decimals}f}{unit}" if decimals else f"{int(number)}{unit}"


def dollars(usd: Decimal | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < Decimal("0.00005"):
        return "<$0.0001"
    return f"${usd:,.{4 if usd < 1 else 2 if usd < 1000 else 0}f}"


def entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"
