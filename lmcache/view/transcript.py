"""An entry's conversation as a page shows it: results beside their calls, and cut into pages."""

import json
from dataclasses import dataclass, field

from lmcache.cache.entry import LmCacheEntry
from lmcache.manage import readable
from lmcache.wire.conversation import Part
from lmcache.wire.fields import read_object

SHOWN_CHARACTERS = 10_000  # Of one part. The whole of it has a page of its own.
_MOST_RESULT_PARTS = 6
_MOST_FIELDS = 20
# A character can take six bytes in a page, and a part's markup as much as this many characters.
_PAGE_CHARACTERS, _PART_CHARACTERS = 120_000, 200
_IMAGE_BYTES_PER_CHARACTER = 100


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

    @property
    def weight(self) -> int:
        length = len(self.part.text)
        shown = min(length, SHOWN_CHARACTERS)
        own = length // _IMAGE_BYTES_PER_CHARACTER if self.is_stored_image else shown
        parts = 1 + len(self.fields or ()) if self.part.kind.startswith("tool") else 1
        return _PART_CHARACTERS * parts + own + sum(result.weight for result in self.results)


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
    room = _PAGE_CHARACTERS
    for block in reversed(blocks):
        if block.weight > room and pages[-1]:
            pages.append([])
            room = _PAGE_CHARACTERS
        pages[-1].append(block)
        room -= block.weight
    return [page[::-1] for page in reversed(pages)]
