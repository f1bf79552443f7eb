"""The masks `date` and `timestamp`."""

import re
from collections.abc import Iterable

from lmcache.cache.masks.mask import Mask, Span
from lmcache.cache.masks.search import before

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_MON = f"(?:{'|'.join(month[:3] for month in _MONTHS)})"
_MONTH = f"(?:{'|'.join(_MONTHS)}|Sept|{_MON})"
_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_YEAR, _MM, _DD = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"

_DATE = (
    r"(?=[0-9ADFJMNOSTW])"
    rf"(?:(?:{_WEEKDAY}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day),? )?"
    rf"(?:{_YEAR}(?:-{_MM}-|/{_MM}/){_DD}"
    rf"|{_MONTH}\.? {_DAY}(?:st|nd|rd|th)?,? {_YEAR}"
    rf"|{_DAY}(?:st|nd|rd|th)? {_MONTH},? {_YEAR}"
    rf"|{_DAY}(?:/{_DAY}/|\.{_DAY}\.){_YEAR})"
)

_HOUR, _MINUTE = r"[0-2]\d", r"[0-5]\d"
_SECONDS = r":[0-6]\d(?:\.\d{1,9}|,\d{3}(?=[ \]|]))?"
_ZONE = r"Z\b|[+-][01]\d:?[0-5]\d| [+-][01]\d[0-5]\d| (?:UTC|GMT)(?:[+-]\d{4})?\b"


def _after(*days: str) -> str:
    """Captures a day and an hour that lie before the colon. Each form of the day has one width."""
    return "(?:" + "|".join(f"(?<=({day}{_HOUR}):)" for day in days) + ")"


_WITH_ITS_YEAR_LAST = _after(rf"{_WEEKDAY} {_MON} [ \d]\d ", rf"{_WEEKDAY} {_MON} \d ")  # date, git
_WITH_ITS_DAY = _after(
    f"{_YEAR}[-/]{_MM}[-/]{_DD}[T ]",  # ISO 8601 and most logs
    rf"{_WEEKDAY}, \d\d {_MON} {_YEAR} ",  # HTTP and mail
    rf"{_WEEKDAY} {_MON} \d\d {_YEAR} ",  # JavaScript
    rf"\d\d/{_MON}/{_YEAR}[: ]",  # Access logs
    rf"{_MON} [ \d]\d ",  # ls -l and syslog
    rf"[ \d]\d {_MON} ",
)
# Alone, a clock may be a duration or an appointment. It counts where a log would put it.
_OPENING_A_LINE = _after("") + r"(?:(?<![^\n\[]\d\d:)|(?<=\\n\d\d:))"
# The search goes from colon to colon and looks behind, which is many times quicker.
_TIMESTAMP = (
    rf":(?={_MINUTE})(?:"
    rf"{_WITH_ITS_YEAR_LAST}{_MINUTE}{_SECONDS}(?: [A-Z]{{2,5}})? {_YEAR}(?:{_ZONE})?"
    rf"|{_WITH_ITS_DAY}{_MINUTE}(?:{_SECONDS}(?:{_ZONE})?|Z\b)?"
    rf"|{_OPENING_A_LINE}{_MINUTE}{_SECONDS}"
    r")(?!\d)"
)
_OLD_FILE = rf"20(?<=({_MON} [ \d]\d|[ \d]\d {_MON})  20)\d\d(?!\d)"  # ls -l, after six months.


class _TimeMask(Mask):
    def is_apart(self, text: str, start: int, end: int) -> bool:
        """A letter may follow, as T does a date."""
        goes_back = text[start].isdigit() and before(text, start).isdigit()
        return not (goes_back or (text[end - 1].isdigit() and text[end : end + 1].isdigit()))

    def traces(self, value: str) -> Iterable[str]:
        """The day and the clock, in the forms in which a model is likely to repeat them."""
        found = re.findall(r"(?<![\d:+-])\d\d:\d\d", value)[:1]
        year = "".join(re.findall(_YEAR, value)[:1])
        for month, day in _days_in(value):
            name = _MONTHS[month - 1]
            for word in (name, name[:3]):
                found += [f"{word} {day}", f"{word} {day:02}", f"{day} {word}", f"{day:02} {word}"]
            found += [f"{year}-{month:02}-{day:02}", f"{month}/{day}/", f"{month:02}/{day:02}"]
            found += [f"{day:02}/{month:02}/", f"{day:02}.{month:02}.", f"{month}月{day}日"]
        return found


def _days_in(value: str) -> list[tuple[int, int]]:
    """The month and day that a value names: two readings of 03/04/2026."""
    numbers = [int(each) for each in re.findall(r"(?<![\d:])\d{1,2}(?![\d:])", value)]
    if name := re.search(_MON, value):
        month = [each[:3] for each in _MONTHS].index(name[0]) + 1
        return [(month, day) for day in numbers[:1]]
    readings = [numbers[:2]] if re.search(r"\d{4}[-/]", value) else [numbers[:2], numbers[1::-1]]
    return [(each[0], each[1]) for each in readings if len(each) == 2 and 1 <= each[0] <= 12]


class DateMask(_TimeMask):
    """A day with its year, in figures or in English, and the weekday before it."""

    name = "date"

    def __init__(self) -> None:
        self._has_year = re.compile(_YEAR, re.ASCII).search
        self._dates = re.compile(rf"{_DATE}(?!\d)", re.ASCII).finditer

    def find(self, text: str) -> list[Span]:
        spans = (found.span() for found in self._dates(text)) if self._has_year(text) else ()
        return [span for span in spans if self.is_apart(text, *span)]


class TimestampMask(_TimeMask):
    """A moment, as ISO 8601, logs and `ls -l` write it."""

    name = "timestamp"
    equality_counts = False  # Two files are written in one minute today, and in two tomorrow.

    def __init__(self) -> None:
        self._patterns = {
            ":": re.compile(_TIMESTAMP, re.ASCII),
            "2": re.compile(_OLD_FILE, re.ASCII),
        }
        self._goes_on = re.compile(r"[:.]\d").match

    def find(self, text: str) -> list[Span]:
        return [
            (found.start(found.lastindex or 0), found.end())
            for opening, pattern in self._patterns.items()
            if (first := text.find(opening)) >= 0
            for found in pattern.finditer(text, first)
        ]

    def is_value(self, text: str, start: int, end: int) -> bool:
        return self.is_apart(text, start, end) and not self._goes_on(text, end)
