"""Judges a reply: whether it is finished or has failed, and what it used."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.fields import Json, as_object, as_text, error_message, read_object
from lmcache.wire.framing.base import Frame
from lmcache.wire.usage import Share

# Gateways pass one provider's finish reasons on in another's API, so all APIs share this list.
# A model's own malformed output, a refusal and a limit that the request set are all answers.
_FAILURE = re.compile(
    # error_toxic and error_limit are Cohere's refusal and context limit.
    r"error(?!_toxic|_limit)|fail|abort|cancel|interrupt|timeout|timed_out|overload"
    r"|insufficient_system_resource|^(image_)?other$|pup_limited|missing_thought_signature",
    re.IGNORECASE,
)


@lru_cache(maxsize=64)
def is_failure(finish_reason: str) -> bool:
    """Whether a server that gives this finish reason says that it failed or broke off."""
    return _FAILURE.search(finish_reason) is not None


class Reader(ABC):
    """Reads one plain reply, or the events of one stream. Odd fields never make it raise.

    The reply is an answer if it `is_finished` and has no `failure`. `has_finish_reason` is set
    once every choice has one, though usage or a last event may follow. `raw_usage` is the
    provider's own usage object, as far as it has come.
    """

    has_last_event: ClassVar[bool] = True  # Else more may follow the event that finishes.

    def __init__(self, request_body: Json) -> None:
        self.request_body = request_body
        self.is_finished = self.has_finish_reason = False
        self.failure: str | None = None
        self.model: str | None = None
        self.raw_usage: Json = {}
        self.service_tier: str | None = None
        self.tool_uses: dict[str, int] = {}  # That are billed by the use: web_searches and so on.

    @property
    def is_complete(self) -> bool:
        """Whether a stream's last event has come."""
        return self.is_finished and self.has_last_event

    @abstractmethod
    def usage(self) -> TokenUsage:
        """The tokens that `raw_usage` reports."""

    def shares(self) -> list[Share]:
        """What each model used. The first is billed for `tool_uses`."""
        return [Share(self.model, self.usage(), self.raw_usage)]

    def read_head(self, model: str, headers: Mapping[str, str]) -> None:  # noqa: B027 (few need it)
        """Takes in the model that was asked for, and the reply's headers."""

    def read_body(self, text: str) -> Json | None:
        """Takes in a plain reply, and returns it parsed."""
        if (reply := self._parsed(text)) is not None:
            self._read_reply(reply)
            self.has_finish_reason |= self.is_finished
        return reply

    def read_frame(self, frame: Frame) -> Json | None:
        """Takes in a stream's next event, and returns it parsed if it is a document."""
        event = None
        if frame.name == "error":
            self.fail(error_message(read_object(frame.data) or frame.data))
        elif frame.data.strip() == "[DONE]":
            self._read_done()
        elif frame.name != "ping" and (event := self._parsed(frame.data)) is not None:
            self._read_event(event)
        return event

    def read_end(self) -> None:  # noqa: B027 (few APIs end this way)
        """Takes in that a stream has ended cleanly, after one or more events."""

    def fail(self, why: str) -> None:
        self.failure = self.failure or why or "the reply is an error"

    @abstractmethod
    def _read_reply(self, reply: Json) -> None: ...

    def _read_event(self, event: Json) -> None:
        self._read_reply(event)

    def _read_done(self) -> None:  # noqa: B027 (few APIs end this way)
        """Takes in `[DONE]`."""

    def _parsed(self, text: str) -> Json | None:
        data = read_object(text)
        if data is None:
            self.fail(f"the reply is not a JSON object: {text or '(empty)'}")
        elif data.get("error") or "error" in (data.get("type"), data.get("object")):
            self.fail(error_message(data))
        return data

    def _note(self, model: object, usage: object, service_tier: object = None) -> None:
        """Keeps the latest of each that the reply has given."""
        self.model = as_text(model) or self.model
        self.raw_usage = as_object(usage) or self.raw_usage
        self.service_tier = as_text(service_tier) or self.service_tier

    def _judge(self, finish_reason: object) -> bool:
        """Notes a finish reason that is a failure. Returns whether there is one at all."""
        reason = as_text(finish_reason)
        if reason and is_failure(reason):
            self.fail(f"the answer broke off ({reason})")
        return bool(reason)
