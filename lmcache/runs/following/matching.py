"""Which call of an earlier run a new call is, and so which repeat of its request."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count, filterfalse

from lmcache.runs.record import RecordedCall


class Repeats:
    """The numbers that an earlier run's repeats had, by their label and the call before them."""

    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        self.series = repeated = {call.series for call in calls if call.series}
        self._numbers: dict[Hashable, list[int]] = defaultdict(list)  # The next one is the last.
        self._reserved: dict[str, set[int]] = defaultdict(set)
        self._unreserved: dict[str, Iterator[int]] = {}
        self._given: dict[Hashable, int] = {}
        askers: dict[str, Counter[Hashable]] = defaultdict(Counter)
        for call in reversed(calls) if repeated else ():
            series = call.series or call.asked_as or call.key
            if series and series in repeated and call.repeat <= 2 * len(calls) + 2**16:
                self._numbers[series, call.label, call.after].append(call.repeat)
                askers[series][call.label, call.after] += 1
                if call.label is not None:
                    self._numbers[series, call.label].append(call.repeat)
                    self._reserved[series].add(call.repeat)
        self._askers = {series: each for series, each in askers.items() if each.total() > 1}

    def preferred(self, series: str, label: str | None, after: str | None) -> Iterator[int]:
        """The numbers to try for a call, which takes the first that is free."""
        is_telling = self._is_telling(series, label)
        for name in ((series, label, after), (series, label)) if is_telling else ():
            numbers = self._numbers.get(name)
            while numbers:
                yield numbers.pop()
        if label is not None and (reserved := self._reserved.get(series)):
            if (series, label) in self._given:  # It is free again if that call failed.
                yield self._given[series, label]
            others = self._unreserved.setdefault(
                series, filterfalse(reserved.__contains__, count())
            )
            for self._given[series, label] in others:
                yield self._given[series, label]

    def next_of(self, series: str, label: str | None, after: str | None) -> int | None:
        """The number of the next recorded call that was asked just as this one is."""
        numbers = self._numbers.get((series, label, after))
        return numbers.pop() if numbers and self._is_telling(series, label) else None

    def _is_telling(self, series: str, label: str | None) -> bool:
        """Where all were asked alike, the order of arrival numbers them as it did then."""
        return label is not None or len(self._askers.get(series, ())) > 1

    def rests_on_order(self, series: str, label: str | None, after: str | None) -> bool:
        """Whether nothing but its place in the order says which repeat this call is."""
        askers = self._askers.get(series)
        if askers is None or (series, label) in self._numbers:
            return False
        return askers[label, after] != 1 and (after is None or len(askers) > 1)


class Matcher:
    """Gives each call the index of a recorded call with its key, each index once."""

    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        self._first: dict[str, int] = {}
        self._twins: dict[Hashable, list[int]] = {}  # The next one is the last.
        self._is_taken = bytearray(len(calls))
        for index in reversed(range(len(calls))):
            call = calls[index]
            if key := call.asked_as or call.key:
                if (later := self._first.get(key)) is not None:
                    if key not in self._twins:
                        self._add_twin(key, later, calls[later])
                    self._add_twin(key, index, call)
                self._first[key] = index

    def _add_twin(self, key: str, index: int, call: RecordedCall) -> None:
        for name in (key, (key, call.label), (key, call.label, call.after)):
            self._twins.setdefault(name, []).append(index)

    def take(self, key: str, label: str | None, after: str | None) -> int | None:
        if key not in self._twins:
            index = self._first.get(key)
            if index is None or self._is_taken[index]:
                return None
            self._is_taken[index] = True
            return index
        for name in ((key, label, after), (key, label), key):
            indexes = self._twins.get(name)
            while indexes:
                if not self._is_taken[index := indexes.pop()]:
                    self._is_taken[index] = True
                    self._first[key] = index
                    return index
        return None

    def latest(self, key: str) -> int | None:
        """For a call that is made more often than it was."""
        return self._first.get(key)
