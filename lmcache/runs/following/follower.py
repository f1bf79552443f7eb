"""Follows an earlier run, as a replay or as an ordinary rerun."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

from lmcache.runs.following.matching import Matcher, Repeats
from lmcache.runs.following.order import Order
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import CANCELLED, FORKED, RecordedCall

_ALLOWANCE_SECONDS = 2.0
_ALLOWANCE_SHARE = 0.05


class Follower:
    """Matches calls to those of `run`, and keeps them in its order. The caller keeps threads apart.

    `by` is as in a record: only the calls that were made by its like are waited for.
    """

    def __init__(
        self, run: RunSummary, calls: Sequence[RecordedCall], *, is_replay: bool, by: str
    ) -> None:
        self.run = run
        self._is_replay = is_replay

        kind = by.partition("@")[0]
        makers = {call.by for call in calls}
        alike = {each for each in makers if each.partition("@")[0] == kind}
        waited_for = alike if len(alike) == 1 else set()  # Of several, this could be any.
        alike.add(FORKED)

        def is_ordered(call: RecordedCall) -> bool:
            # A rerun does not fail where the run did, and a hit has no calls inside it.
            comes_again = call.error != CANCELLED if is_replay else call.was_stored
            return comes_again and bool(call.key) and call.by in waited_for and not call.is_nested

        wanted = [call for call in calls if is_replay or call.was_stored]
        ordered = list(filter(is_ordered, wanted))
        self.calls = [call for call in wanted if call.by in alike]
        self.repeats = Repeats(self.calls)
        self.calls += [call for call in wanted if call.by not in alike]
        self._matcher = Matcher(self.calls)
        places = {call.number: place for place, call in enumerate(ordered)}
        self._places = [places.get(call.number) for call in self.calls]
        self._unanswered = {call.asked_as or call.key for call in calls if not call.was_stored}
        self.order: Order | None = None
        if any(later.asked < call.answered for call, later in pairwise(calls)):
            seconds = max(call.answered for call in calls)
            allowance = inf if is_replay else max(_ALLOWANCE_SECONDS, _ALLOWANCE_SHARE * seconds)
            self.order = Order([(call.asked, call.answered) for call in ordered], allowance)

    def match(
        self, key: str, label: str | None, after: str | None
    ) -> tuple[RecordedCall | None, int | None]:
        """The recorded call that this one is, and its index in `order` if it has one."""
        index = self._matcher.take(key, label, after)
        if index is not None:
            place = self._places[index]
            if self.order and place is not None:
                self.order.asked(place)
            return self.calls[index], place
        # A run that was cut short has no line for the calls that were on their way.
        is_expected = key in self._unanswered or self.run.state != "finished"
        if self._is_replay or not is_expected:
            self.stop("this run made a call that it did not")
        index = self._matcher.latest(key)
        return None if index is None else self.calls[index], None

    def stop(self, why: str) -> None:
        if self.order:
            self.order.stop(why)

    @property
    def why_stopped(self) -> str | None:
        return self.order.why_stopped if self.order else None
