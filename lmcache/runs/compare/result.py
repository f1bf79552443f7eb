"""What changed between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from lmcache.cache.explain.diff_text import Difference
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import RecordedCall


@dataclass(slots=True)
class CallPair:
    """One call as each of two runs made it.

    `kind` says what changed first. `verdicts` are the short things that differ in the answers,
    such as a field of JSON. `texts` are the answers, cut if long, or None where they were not read.
    """

    before: RecordedCall
    after: RecordedCall
    kind: Literal["answer", "request"]
    answer_changed: bool
    verdicts: tuple[Difference, ...] = ()
    texts: tuple[str, str] | None = None

    @property
    def label(self) -> str | None:
        return self.before.label if self.after.label is None else self.after.label


@dataclass(frozen=True, kw_only=True)
class Cause:
    """Why some calls of one role asked something else. `example` is from the first of `pairs`.

    `follows` is the role whose changed answers came before each of them, if there is one.
    `suggestion` is a mask or field that would have made the example hit, ready to paste.
    """

    role: str | None
    what: str
    example: Difference | None
    pairs: Sequence[CallPair] = field(repr=False)
    follows: str | None = None
    suggestion: str | None = None

    def __str__(self) -> str:
        count = len(self.pairs)
        calls = " ".join(filter(None, [f"{count:,}", self.role, "call" if count == 1 else "calls"]))
        follows = f", after {self.follows} answered differently" if self.follows else ""
        return f"{calls}: {self.what}{follows}"


@dataclass(frozen=True, kw_only=True)
class RunDiff:
    """How the calls of two runs compare.

    Each call of `after` is the `same`, got `another_answer` to the same request, `asked_otherwise`,
    was `added`, or is `uncompared`: it has no label, and its request is gone or was not read.
    `causes` has those that asked otherwise, the commonest first, and `changed_answers` those of
    either kind whose answer changed, by label.
    """

    before: RunSummary
    after: RunSummary
    same: int
    another_answer: int
    asked_otherwise: int
    uncompared: int
    added: Sequence[RecordedCall] = field(repr=False)
    dropped: Sequence[RecordedCall] = field(repr=False)
    causes: Sequence[Cause]
    changed_answers: Sequence[CallPair] = field(repr=False)
    is_complete: bool
