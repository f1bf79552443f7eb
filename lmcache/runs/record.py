"""The lines of a run's record: a header, a line for each call, and totals. See specs/runs.md."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, NonNegativeInt

from lmcache.cache.keys.key import KEY_PATTERN
from lmcache.lm.cost import Cost

RECORD_VERSION = 1
AFTER_DIGITS = 12
CANCELLED = "cancelled"
FORKED, TOLD = "fork", "cache"

CallStatus = Literal["hit", "miss", "refreshed", "bypassed", "failed"]
_Key = Annotated[str, Field(pattern=f"^{KEY_PATTERN}$")]
_Seconds = Annotated[float, Field(ge=0, lt=1e12)]
_Dollars = Annotated[str, Field(pattern=r"^[0-9]{1,18}(\.[0-9]+)?$")]

Figures = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, _Seconds, _Dollars | None]
"""A cost as a record has it: calls, input tokens, output tokens, seconds and dollars."""
NO_COST: Figures = (0, 0, 0, 0.0, "0")


@dataclass(frozen=True, kw_only=True)
class Header:
    """What is known of a run when it starts.

    `is_named` says that the user gave the name. `replay_of` is the id of the run that it replays.
    """

    id: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    name: str
    is_named: bool
    started: AwareDatetime
    commit: str | None
    store: str
    policy: str
    replay_of: str | None = None
    masks: tuple[str, ...] = ()
    ignore_fields: tuple[str, ...] = ()


@dataclass(slots=True, kw_only=True)
class RecordedCall:
    """One call of a run. `asked` and `answered` are in seconds from the run's start.

    `answer` tells the entry that it got from others that its key has had, and `said` is a checksum
    of what that answer says. `error` names the kind of a failure. `after` begins the key of the
    call that its task or thread had made last. A repeat has its number and its `series`, which is
    the key of the first. `by` names the fork, `Runtime` or cache inside the run that made it.
    `asked_as` is the key that it was asked under, if it was answered under another.
    """

    status: CallStatus
    key: _Key | None = None
    asked_as: _Key | None = None
    reason: str | None = None
    error: str | None = None
    answer: Annotated[str, Field(pattern="^[0-9a-f]{1,16}$")] | None = None
    said: int | None = None
    role: str | None = None
    model: str
    label: str | None = None
    repeat: NonNegativeInt = 0
    series: _Key | None = None
    after: str | None = None
    is_nested: bool = False
    was_stored: bool = True
    by: str = ""
    asked: _Seconds
    answered: _Seconds
    paid: Figures = NO_COST
    spared: Figures = NO_COST
    number: int = 0

    @property
    def spent(self) -> Cost:
        return _as_cost(self.paid)

    @property
    def saved(self) -> Cost:
        return _as_cost(self.spared)


@dataclass(slots=True)
class Line:
    """A call as it is written, with what the totals need of it."""

    data: bytes
    status: CallStatus
    paid: Figures
    spared: Figures


def _as_cost(figures: Figures) -> Cost:
    if figures is NO_COST:
        return Cost.zero()
    calls, inputs, outputs, seconds, usd = figures
    return Cost(
        llm_calls=calls,
        input_tokens=inputs,
        output_tokens=outputs,
        seconds=seconds,
        usd=None if usd is None else Decimal(usd),
    )


@dataclass(frozen=True, kw_only=True)
class RunTotals:
    """Calls by status, and their cost.

    The dollars are those of the priced calls, and None if none was. `unpriced_calls` and
    `unpriced_hits` count what `spent` and `saved` leave out.
    """

    calls: NonNegativeInt
    hits: NonNegativeInt
    misses: NonNegativeInt
    refreshed: NonNegativeInt
    bypassed: NonNegativeInt
    failed: NonNegativeInt
    spent: Cost
    saved: Cost
    unpriced_calls: NonNegativeInt
    unpriced_hits: NonNegativeInt


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The totals of the calls before this line, and of `left_out` more that have no line."""

    totals: RunTotals
    left_out: NonNegativeInt = 0
    ended: AwareDatetime | None = None
