"""A batch's reply as one reply for each input, and such replies as one.

Both edit the provider's text, so a vector keeps its very digits, and a batch that is split and
joined again is the reply that came.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

from lmcache.support.json_outline import Path, Span, edited, outline
from lmcache.wire.batches.layout import Layout
from lmcache.wire.batches.shares import decimal_shares, whole_shares

_NUMBER = re.compile(r"\d{1,18}(\.\d{1,30})?([eE]-\d{1,2})?")
_VECTOR_FIELDS = ("embedding", "embeddings", "values")
_MANY_VECTORS = -1


class UnknownShapeError(ValueError):
    """The reply may be a good one, but it is not known which parts of it are whose."""


class MismatchError(ValueError):
    """The vectors are not one for each input, or not of one model."""


class BatchReply:
    """A reply to `count` inputs. Raises one of this module's errors if it is no such thing."""

    def __init__(self, layout: Layout, text: str, count: int) -> None:
        self.text = text
        try:
            self._root = root = outline(text)
        except ValueError as error:
            raise UnknownShapeError(str(error)) from None
        self._whole = Span(0, len(text), {})
        self._vectors = self._lists_under(layout.vectors)
        if not self._vectors:
            raise UnknownShapeError("it has no vectors")
        self._lists = self._vectors | self._lists_under(layout.echoes)
        self._counts: dict[Path, Span] = {}
        for name, member in root.members.items():
            if name not in layout.vectors and name not in layout.echoes:
                self._note_other(layout, name, member)
        self._elements = {path: self._in_order(each, count) for path, each in self._lists.items()}

    def _lists_under(self, names: Sequence[str]) -> dict[Path, Span]:
        """Cohere has a list for each type of number that was asked for."""
        found: dict[Path, Span] = {}
        for name in filter(self._root.members.__contains__, names):
            member = found[name,] = self._root.members[name]
            if self.text[member.start] == "{":
                found.update({(name, kind): each for kind, each in member.members.items()})
        return {
            path: each
            for path, each in found.items()
            if self.text[each.start] == "[" and each.members
        }

    def _note_other(self, layout: Layout, name: str | int, member: Span) -> None:
        if self.text[member.start] == "[" and self.text[member.start + 1 : member.end - 1].strip():
            raise UnknownShapeError(f"its list {name!r} may have something for each input")
        for path, leaf in member.leaves((name,)):
            is_number = _NUMBER.fullmatch(self.text, leaf.start, leaf.end)
            if is_number and ".".join(map(str, path)).startswith(layout.counts):
                self._counts[path] = leaf

    def _in_order(self, listed: Span, count: int) -> list[Span]:
        elements = list(listed.members.values())
        if len(elements) != count:
            raise MismatchError(f"it has {len(elements):,} vectors for {count:,} inputs")
        stated = [each.members.get("index") for each in elements]
        texts = [span.text_in(self.text) if span else "" for span in stated]
        if not all(re.fullmatch(r"[0-9]{0,9}|null", text) for text in texts):
            raise UnknownShapeError("its indexes are not whole numbers")
        indexes = [int(text) if text.isdigit() else 0 for text in texts]
        if not any(indexes):  # Some servers give none, or always 0. Google's leave out just the 0.
            return elements
        if sorted(indexes) != list(range(count)):
            raise MismatchError(f"its indexes are not 0 to {count - 1:,}, each once")
        return [each for _, each in sorted(zip(indexes, elements, strict=True))]

    def widths(self, at: int) -> tuple[int, ...]:
        """How long that input's vector is, in each of its types. 0 means that it failed."""
        return tuple(self._width(self._elements[path][at]) for path in self._vectors)

    def _width(self, span: Span) -> int:
        while name := next((each for each in _VECTOR_FIELDS if each in span.members), None):
            span = span.members[name]
        if self.text.find("null", span.start, span.end) >= 0 and self.text[span.start] != '"':
            return 0  # It is how llama.cpp writes NaN.
        if self.text[span.start] == '"':  # In base64.
            return span.end - span.start - 2
        if self.text[span.start] != "[":
            return 0
        if span.members:
            return _MANY_VECTORS
        has_numbers = re.compile(r"\[\s*]").match(self.text, span.start) is None
        return self.text.count(",", span.start, span.end) + has_numbers

    def split(self, weights: Sequence[int]) -> list[str]:
        """For each input, the reply to it alone. The counts are shared out by `weights`."""
        if len({each for each in map(self.widths, range(len(weights))) if all(each)}) > 1:
            raise UnknownShapeError("its vectors differ in length")
        shares = [(span, self._shares(span, weights)) for span in self._counts.values()]
        replies = []
        for at in range(len(weights)):
            edits = [(span, each[at]) for span, each in shares]
            edits += [self._holding(path, [self._element(path, at, 0)]) for path in self._lists]
            replies.append(edited(self.text, self._whole, edits))
        return replies

    def _shares(self, count: Span, weights: Sequence[int]) -> list[str]:
        text = count.text_in(self.text)
        if text.isdigit():
            return list(map(str, whole_shares(int(text), weights)))
        return [f"{share:f}" for share in decimal_shares(Decimal(text), weights)]

    def _element(self, path: Path, at: int, index: int) -> str:
        element = self._elements[path][at]
        if stated := element.members.get("index"):
            return edited(self.text, element, [(stated, str(index))])
        text = element.text_in(self.text)
        return f'{{"index":{index},{text[1:]}' if index and "embedding" in element.members else text

    def _holding(self, path: Path, elements: Sequence[str]) -> tuple[Span, str]:
        """The edit that puts `elements` in a list, spaced as the provider spaces them."""
        listed = self._lists[path]
        first, last = listed.members[0], listed.members[len(listed.members) - 1]
        space = self.text[listed.start + 1 : first.start] or " " * (
            self.text[listed.start - 1] == " "
        )
        return Span(first.start, last.end, {}), f",{space}".join(elements)

    @staticmethod
    def join(replies: Sequence["BatchReply"]) -> str:
        """The reply to a batch, from one for each input. The first gives all other fields."""
        first = replies[0]
        widths = {each for each in {reply.widths(0) for reply in set(replies)} if all(each)}
        if len(widths) > 1 or any(
            each._vectors.keys() != first._vectors.keys() for each in replies
        ):
            raise MismatchError("its vectors differ in length")
        edits = []
        for path, listed in first._lists.items():
            if all(path in each._lists for each in replies):
                elements = [each._element(path, 0, index) for index, each in enumerate(replies)]
                edits.append(first._holding(path, elements))
            else:
                edits.append((listed, "[]"))
        for path, span in first._counts.items():
            counts = [
                each._counts[path].text_in(each.text) for each in replies if path in each._counts
            ]
            edits.append((span, f"{sum(map(Decimal, counts), Decimal(0)).normalize():f}"))
        return edited(first.text, first._whole, edits)
