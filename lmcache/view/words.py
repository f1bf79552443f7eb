"""Two texts, with the words in which they differ marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from lmcache.cache.explain.diff import shared_start

_SENTENCE = re.compile(r"[^\n.]*[\n.]+|[^\n.]+")
# Thai, Chinese and Japanese have no spaces, so there each character counts as a word.
_WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3000-\u9fff]+|.", re.DOTALL)
# Aligned by itself, a space would match all through two unrelated texts.
_SPACED_WORD = re.compile(rf"(?:{_WORD.pattern}) ?", re.DOTALL)
_LONGEST_WORD = 60
_MOST_ALIGNED = 1000  # Aligning is quadratic or worse.
_LEAST_IN_COMMON = 0.4

_Stretch = tuple[bool, str, str]  # Whether it is the same in both texts, and what each has.


class Span(NamedTuple):
    """A stretch of one side. A gap stands for text that is left out."""

    kind: Literal["same", "changed", "gap"]
    text: str = ""


Sides = tuple[list[Span], list[Span]]


def marked(before: str, after: str, *, context: int, most: int) -> Sides:
    """At most `most` characters of each, with `context` characters around each difference."""
    start = max(0, shared_start(before, after) - context)
    if start:
        start = max(start - _LONGEST_WORD, before.rfind(" ", 0, start) + 1)
    sides: Sides = [], []
    old, new = before[start : start + most], after[start : start + most]
    for is_same, *texts in _merged(_aligned(old, new, (_SENTENCE, _SPACED_WORD, _WORD))):
        for spans, text in zip(sides, texts, strict=True):
            if is_same and len(text) > 3 * context:
                spans += [Span("same", text[:context]), Span("gap"), Span("same", text[-context:])]
            elif text:
                spans.append(Span("same" if is_same else "changed", text))
    for spans, side in zip(sides, (before, after), strict=True):
        spans[:0] = [Span("gap")] * bool(start)
        spans += [Span("gap")] * (len(side) > start + most)
    return sides


def marked_if_alike(before: str, after: str, *, most: int) -> Sides:
    """Long texts with little in common are easier to read with no marks."""
    sides = marked(before, after, context=most // 2, most=most)
    spans = [*sides[0], *sides[1]]
    length = sum(len(span.text) for span in spans)
    shared = sum(len(span.text) for span in spans if span.kind == "same")
    if length <= 2 * _LONGEST_WORD or shared >= length * _LEAST_IN_COMMON:
        return sides
    old, new = (
        [span._replace(kind="same") if span.kind == "changed" else span for span in side]
        for side in sides
    )
    return old, new


def _aligned(before: str, after: str, units: Sequence[re.Pattern[str]]) -> Iterator[_Stretch]:
    """By the first of `units`, and where those differ by the next. The last only trims the ends."""
    if not (units and before and after):
        yield False, before, after
        return
    old, new = units[0].findall(before), units[0].findall(after)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    yield True, start, start
    if len(units) == 1 or max(len(old), len(new)) > _MOST_ALIGNED:
        yield from _aligned("".join(old), "".join(new), units[1:])
    else:
        for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
            texts = "".join(old[a:b]), "".join(new[c:d])
            yield from [(True, *texts)] if tag == "equal" else _aligned(*texts, units[1:])
    yield True, end, end


def _merged(stretches: Iterator[_Stretch]) -> list[_Stretch]:
    merged: list[_Stretch] = []
    for is_same, old, new in stretches:
        if merged and merged[-1][0] == is_same:
            merged[-1] = is_same, merged[-1][1] + old, merged[-1][2] + new
        elif old or new:
            merged.append((is_same, old, new))
    return merged
