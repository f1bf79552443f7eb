"""OpenAI's text completions, as it and the servers that copy it speak them."""

from collections.abc import Iterator

from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.apis.chat import ChatReader, message_pieces
from lmcache.wire.apis.openai_shared import inputs_in, uncounted_stream
from lmcache.wire.conversation import Piece, Turn, text_at, turn
from lmcache.wire.fields import Json, as_count, as_object, as_objects


class CompletionsReader(ChatReader):
    def __init__(self, request_body: Json) -> None:
        super().__init__(request_body)
        self._by_choice: dict[int, Json] = {}

    def _read_event(self, event: Json) -> None:
        super()._read_event(event)
        choices, usage = as_objects(event.get("choices")), as_object(event.get("usage"))
        # llama.cpp streams each prompt's own usage, and no total.
        if usage and len(choices) == 1 and len(inputs_in(self.request_body.get("prompt"))) > 1:
            self._by_choice[as_count(choices[0].get("index"))] = usage
            if len(usages := self._by_choice.values()) > 1:
                names = ("prompt_tokens", "completion_tokens")
                self.raw_usage = {n: sum(as_count(each.get(n)) for each in usages) for n in names}

    def _choices_asked_for(self) -> int:
        return super()._choices_asked_for() * len(inputs_in(self.request_body.get("prompt")))

    def _message_of(self, choice: Json, field: str) -> object:
        # Mistral's fill-in-the-middle answers as Chat does.
        return {"content": choice["text"]} if "text" in choice else choice.get(field)


class Completions(Api):
    provider = "openai"
    endings = ("/completions",)
    reader = CompletionsReader
    turns_field = "prompt"
    limit_fields = ("max_tokens",)

    def is_at(self, method: str, path: str) -> bool:
        return super().is_at(method, path) and not path.endswith("/chat/completions")

    def is_call(self, body: Json) -> bool:
        return "prompt" in body

    def uncountable(self, request: ApiRequest) -> str | None:
        return uncounted_stream(request, "text completions")

    def conversation(self, body: Json) -> Iterator[Turn]:
        for each in inputs_in(body["prompt"]):
            yield turn("user", [Piece("text", {"prompt": each}, "prompt")])

    def pieces(self, document: Json) -> Iterator[Piece]:
        for choice in as_objects(document.get("choices")):
            message = as_object(choice.get("delta") or choice.get("message"))
            for piece in (*text_at("text", choice, "text"), *message_pieces(message)):
                yield piece._replace(choice=as_count(choice.get("index")))
