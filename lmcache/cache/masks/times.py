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
_WEEKDAY_IN_FULL = "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_ANY_WEEKDAY = f"(?:{_WEEKDAY}|{_WEEKDAY_IN_FULL})"
_YEAR, _MM, _DD = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"

_DATE = (
    r"(?=[0-9ADFJMNOSTW])"
    rf"(?:{_ANY_WEEKDAY},? )?"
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
_NEAR = len("Wednesday, (")


class _TimeMask(Mask):
    def is_apart(self, text: str, start: int, end: int) -> bool:
        """A letter may follow, as T does a date."""
        goes_back = text[start].isdigit() and before(text, start).isdigit()
        return not (goes_back or (text[end - 1].isdigit() and text[end : end + 1].isdigit()))

    def is_value(self, text: str, start: int, end: int) -> bool:
        """Not beside a weekday, which would be left as it was."""
        left, right = text[max(start - _NEAR, 0) : start], text[end : end + _NEAR]
        has_weekday = re.search(rf"\b{_ANY_WEEKDAY}[,. (]+\Z", left) or re.match(
            rf"[, (]+{_ANY_WEEKDAY}\b", right
        )
        return self.is_apart(text, start, end) and not has_weekday

    def traces(self, value: str) -> Iterable[str]:
        """The day and the clock, in the forms in which a model is likely to repeat them."""
        found = re.findall(_WEEKDAY_IN_FULL, value)
        for hour, minute, second in re.findall(r"(?<![\d:+-])(\d\d):(\d\d)(?::(\d\d))?", value)[:1]:
            found += [f"{hour}:{minute}", f"{int(hour) % 12 or 12}:{minute}"]
            found += [joint.join((hour, minute, second)) for joint in ("", "-", "_") if second]
        year = "".join(re.findall(_YEAR, value)[:1])
        for month, day in _days_in(value):
            found += _in_words(_MONTHS[month - 1], day) + _in_figures(year, month, day)
        return found


def _in_words(month: str, day: int) -> list[str]:
    ordinal = f"{day}{'th' if 4 <= day <= 20 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
    names, days = (month, month[:3], f"{month[:3]}.", month[:4]), (str(day), f"{day:02}")
    forms = [f"{name} {each}" for name in names for each in days]
    return forms + [
        f"{each} {name}" for name in names for each in (*days, ordinal, f"{ordinal} of")
    ]


def _in_figures(year: str, month: int, day: int) -> list[str]:
    mm, dd = f"{month:02}", f"{day:02}"
    forms = [f"{year}-{mm}-{dd}", f"{month}/{day}/", f"{mm}/{dd}", f"{dd}/{mm}/", f"{dd}.{mm}."]
    if year:  # As in the name of a file.
        forms += [joint.join((year, mm, dd)) for joint in ("", "_", ".")]
        forms += [f"{dd}-{mm}-{year}", f"{mm}-{dd}-{year}"]
    return [*forms, f"{month}月{day}日"]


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
        return super().is_value(text, start, end) and not self._goes_on(text, end)
