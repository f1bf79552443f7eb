"""Where an embeddings API has its inputs and its vectors, and the inputs of one request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmcache.wire.fields import Json


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Describes one API's batches.

    `options` are the request's other fields that are known to treat each input alone. Any other
    might not, as Jina's `late_chunking` does not, so a request that sets one is cached whole.
    """

    inputs: tuple[str, ...]
    options: frozenset[str]
    vectors: tuple[str, ...]  # The reply's list, or object of lists, with one for each input.
    echoes: tuple[str, ...] = ()  # Other such lists, which it may leave out.
    counts: tuple[str, ...] = ()  # How the dotted paths of its counts and costs begin.
    count_header: str = ""  # One that gives the input tokens.
    takes_one_bare: bool = False  # Whether one input may stand in place of the list.
    takes_objects: bool = False  # Where it takes none, they may be the parts of one input.

    def batch_in(self, body: Json) -> "Batch | None":
        """None unless each input surely has a vector of its own, which depends on no other."""
        used = [name for name, value in body.items() if _is_set(value) and name not in self.options]
        if len(used) != 1 or used[0] not in self.inputs:
            return None
        given = body[used[0]]
        is_bare = self.takes_one_bare and (isinstance(given, str) or _is_tokens(given))
        inputs = [given] if is_bare else given
        if not isinstance(inputs, list) or not all(map(self._is_input, inputs)):
            return None
        return Batch(self, body, used[0], inputs)

    def _is_input(self, value: object) -> bool:
        is_object = self.takes_objects and isinstance(value, dict)
        return is_object or isinstance(value, str) or _is_tokens(value)


class Batch(NamedTuple):
    """A request's body, and its inputs in the order asked."""

    layout: Layout
    body: Json
    field: str
    inputs: list[Any]

    def body_for(self, inputs: Sequence[Any]) -> Json:
        return self.body | {self.field: list(inputs)}

    def body_for_one(self, given: Any) -> Json:
        """The request whose entry has that input's vector. It can never change."""
        return self.body | {self.field: given if self.layout.takes_one_bare else [given]}


def size_of(given: Any) -> int:
    """What an input's share of the usage goes by. It is exact for tokens."""
    if isinstance(given, dict):  # Google's inputs have their options beside their content.
        given = str(given.get("content", given))
    return max(len(given.encode(errors="replace") if isinstance(given, str) else given), 1)


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value != []


def _is_tokens(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {int}
