"""The events of a streamed answer."""

from collections.abc import Iterator
from dataclasses import dataclass

from lmcache.lm.cost import Metered
from lmcache.lm.messages import Reasoning, Text, ToolCall
from lmcache.lm.response import LmResponse


@dataclass(frozen=True, kw_only=True)
class ToolCallDelta:
    """A piece of the answer's tool call number `index`. Its first piece has `id` and `name`."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(frozen=True, kw_only=True)
class StreamEvent:
    """One field is set: a delta, or on the last event the whole answer in `metered`."""

    text: str = ""
    reasoning: str = ""
    tool_call: ToolCallDelta | None = None
    metered: Metered[LmResponse] | None = None


def replay(metered: Metered[LmResponse]) -> Iterator[StreamEvent]:
    """A finished answer as the stream that would have brought it."""
    calls = 0
    for part in metered.value.assistant.parts:
        if isinstance(part, Text):
            yield StreamEvent(text=part.text)
        elif isinstance(part, Reasoning):
            yield StreamEvent(reasoning=part.text)
        elif isinstance(part, ToolCall):
            delta = ToolCallDelta(index=calls, id=part.id, name=part.name, arguments=part.arguments)
            yield StreamEvent(tool_call=delta)
            calls += 1
    yield StreamEvent(metered=metered)
