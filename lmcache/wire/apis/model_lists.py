"""A provider's list of its models, which frameworks ask for as they start."""

from collections.abc import Iterator

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api
from lmcache.wire.conversation import Piece, Turn, counted, other, turn
from lmcache.wire.fields import Json
from lmcache.wire.reader import Reader


class ModelListReader(Reader):
    def usage(self) -> TokenUsage:
        return TokenUsage()

    def _read_reply(self, reply: Json) -> None:
        self.is_finished = _models_in(reply) is not None


class ModelList(Api):
    provider = "http"
    method = "GET"
    endings = (
        *("/v1/models", "/v1beta/models", "/openai/models", "/publishers/google/models"),
        *("api.deepseek.com/models", "/api/tags", "/foundation-models"),
    )
    reader = ModelListReader
    turns_field = "messages"
    billing = "free"
    can_be_masked = False
    is_served_live = False

    def is_from(self, user_agent: str, path: str) -> bool:
        # Many a web application has an /api/tags.
        return not path.endswith("/api/tags") or "ollama" in user_agent + path or ":11434/" in path

    def is_call(self, body: Json) -> bool:
        return True

    def temperature(self, body: Json) -> float:
        return 0

    def conversation(self, body: Json) -> Iterator[Turn]:
        yield turn("user", [other("list the models")])

    def pieces(self, document: Json) -> Iterator[Piece]:
        return counted(len(_models_in(document) or ()), "model")


def _models_in(reply: Json) -> list[object] | None:
    lists = map(reply.get, ("data", "models", "publisherModels", "modelSummaries"))
    return next((each for each in lists if isinstance(each, list)), None)
