"""The calls that count the tokens of another call, which is their body. They cost nothing."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.apis.bedrock_converse import Converse
from lmcache.wire.apis.bedrock_invoke import Invoke
from lmcache.wire.apis.gemini import Gemini
from lmcache.wire.apis.messages import Messages
from lmcache.wire.apis.responses import Responses
from lmcache.wire.conversation import Piece, Turn, counted
from lmcache.wire.fields import Json, as_object, as_text, read_object
from lmcache.wire.reader import Reader

_WRAPPER = "wrapped_in"


class CountReader(Reader):
    def usage(self) -> TokenUsage:
        return TokenUsage()

    def _read_reply(self, reply: Json) -> None:
        self.is_finished = _count_in(reply) is not None


class _TokenCount(Api):
    reader: ClassVar[type[Reader]] = CountReader
    billing = "free"
    can_be_masked = False

    def temperature(self, body: Json) -> float:
        return 0

    def streams(self, request: ApiRequest) -> bool:
        return False

    def is_answer(self, request_body: Json, body: str) -> bool:
        return True

    def pieces(self, document: Json) -> Iterator[Piece]:
        return counted(_count_in(document) or 0, "token")


class MessagesCount(_TokenCount, Messages):
    endings = ("/messages/count_tokens", "/count-tokens:rawPredict")


class ResponsesCount(_TokenCount, Responses):
    endings = ("/responses/input_tokens",)


class GeminiCount(_TokenCount, Gemini):
    endings = (":countTokens",)

    def is_call(self, body: Json) -> bool:
        return super().is_call(self.opened(body))

    def opened(self, body: Json) -> Json:
        whole = as_object(body.get("generateContentRequest"))
        return whole | {_WRAPPER: "generateContentRequest"} if whole and len(body) == 1 else body


class BedrockCount(_TokenCount, Invoke):
    endings = ("/count-tokens",)

    def opened(self, body: Json) -> Json:
        """Base64 would hide a secret from the search for them, and the text from a diff."""
        given = as_object(body.get("input")) if len(body) == 1 else {}
        with suppress(ValueError):
            encoded = as_text(as_object(given.get("invokeModel")).get("body"))
            if call := read_object(b64decode(encoded).decode()):
                return call | {_WRAPPER: "invokeModel"}
        call = as_object(given.get("converse"))
        return call | {_WRAPPER: "converse"} if call else body

    def conversation(self, body: Json) -> Iterator[Turn]:
        is_converse = body.get(_WRAPPER) == "converse"
        return Converse().conversation(body) if is_converse else super().conversation(body)


def _count_in(reply: Json) -> int | None:
    counts = map(reply.get, ("input_tokens", "inputTokens", "totalTokens"))
    return next((count for count in counts if isinstance(count, int)), None)
