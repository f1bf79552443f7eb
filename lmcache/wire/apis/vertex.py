"""Other makers' models on Google's Vertex, which takes their own bodies at a path of its own."""

from lmcache.wire.api import ApiRequest
from lmcache.wire.apis.chat import Chat
from lmcache.wire.apis.gemini import model_in
from lmcache.wire.apis.messages import Messages
from lmcache.wire.fields import Json

_RAW_PREDICT = (":rawPredict", ":streamRawPredict")


class ClaudeOnVertex(Messages):
    endings = _RAW_PREDICT
    within = "/publishers/anthropic/"

    def is_at(self, method: str, path: str) -> bool:
        return super().is_at(method, path) and model_in(path) != "count-tokens"

    def is_call(self, body: Json) -> bool:
        return isinstance(body.get("messages"), list)

    def model(self, request: ApiRequest) -> str:
        return model_in(request.path)


class MistralOnVertex(Chat):
    provider = "mistral"
    endings = _RAW_PREDICT
    within = "/publishers/mistralai/"

    def uncountable(self, request: ApiRequest) -> None:
        return None  # Its streams always end with their usage.
