"""An entry's conversation as a page shows it: results beside their calls, and cut into pages."""

import json
import re
from dataclasses import dataclass, field

from lmcache.cache.entry import LmCacheEntry
from lmcache.manage import readable
from lmcache.support.memo import cached_property
from lmcache.wire.conversation import Part
from lmcache.wire.fields import read_object

SHOWN_CHARACTERS = 10_000  # Of one part. The whole of it has a page of its own.
_MOST_RESULT_PARTS = 6
_MOST_FIELDS = 20
_PAGE_BYTES, _MARKUP_BYTES = 700_000, 400
_IMAGE_DISCOUNT = 20  # A page's images may be this many times larger than its text.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\U0010ffff<>&'\"]")


@dataclass
class Block:
    """One part of a conversation. `number` counts parts from 1, and `turn` counts turns."""

    number: int
    turn: int
    role: str
    is_answer: bool
    part: Part
    results: list["Block"] = field(default_factory=list)

    def continues(self, earlier: "Block") -> bool:
        """Some APIs make a turn of each thing that the model says in one go."""
        is_the_models = self.role == earlier.role == "assistant" and not self.is_answer
        return self.turn == earlier.turn or (is_the_models and self.turn == earlier.turn + 1)

    @property
    def is_stored_image(self) -> bool:
        """An image at a URL is never fetched."""
        return self.part.kind == "image" and self.part.text.startswith("data:image/")

    @property
    def fields(self) -> dict[str, str] | None:
        """A tool's arguments or result by name, if it is a small object. Code keeps its lines."""
        given = read_object(self.part.text) if len(self.part.text) <= SHOWN_CHARACTERS else None
        if not given or len(given) > _MOST_FIELDS:
            return None
        return {
            name: value
            if isinstance(value, str) and "\n" in value
            else json.dumps(value, ensure_ascii=False)
            for name, value in given.items()
        }

    @cached_property
    def weight(self) -> int:
        """At least the bytes that it adds to a page, with an image's discounted."""
        shown = self.part.text[:SHOWN_CHARACTERS]
        # A character that is escaped takes up to six, and a folded text repeats its opening.
        own = 2 * (len(shown) + 5 * len(_ESCAPED.findall(shown)))
        if self.is_stored_image:
            own = len(self.part.text) // _IMAGE_DISCOUNT
        fields = len(self.fields or ()) if self.part.kind.startswith("tool") else 0
        return own + _MARKUP_BYTES * (1 + fields) + sum(each.weight for each in self.results)


def blocks_of(entry: LmCacheEntry) -> list[Block]:
    """Every part of the request and then of the answer. An empty turn has one empty part."""
    asked = readable.conversation(entry)
    blocks: list[Block] = []
    for place, turn in enumerate([*asked, *readable.answers(entry)]):
        for part in turn.parts or [Part("text", "")]:
            blocks.append(Block(len(blocks) + 1, place + 1, turn.role, place >= len(asked), part))
    return blocks


def with_results_beside_calls(blocks: list[Block]) -> list[Block]:
    """Moves each result into its call's block. One whose call is not known stays where it is."""
    calls: list[Block] = []  # Of the last turns that made any: some servers use an id again.
    has_results = False
    kept = []
    for block in blocks:
        if block.part.kind == "tool_call":
            calls, has_results = [block] if has_results else [*calls, block], False
        elif call := _call_of(block, calls):
            call.results.append(block)
            has_results = True
            continue
        kept.append(block)
    return kept


def _call_of(result: Block, calls: list[Block]) -> Block | None:
    part = result.part
    for call in calls:
        if call.is_answer != result.is_answer or len(call.results) >= _MOST_RESULT_PARTS:
            continue
        if part.call_id and part.call_id == call.part.call_id:
            return call
        # An API with no ids answers its calls in order.
        is_result = part.kind == "tool_result" or result.role == "tool"
        has_no_ids = is_result and not (part.call_id and call.part.call_id)
        if (
            has_no_ids
            and not call.results
            and (part.kind != "tool_result" or part.name in ("", call.part.name))
        ):
            return call
    return None


def in_pages(blocks: list[Block]) -> list[list[Block]]:
    """Filled from the end, so that the last page has the answer and all that fits before it."""
    pages: list[list[Block]] = [[]]
    room = _PAGE_BYTES
    for block in reversed(blocks):
        if block.weight > room and pages[-1]:
            pages.append([])
            room = _PAGE_BYTES
        pages[-1].append(block)
        room -= block.weight
    return [page[::-1] for page in reversed(pages)]
