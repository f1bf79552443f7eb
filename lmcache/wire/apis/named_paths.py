"""The calls that a user names in `cache_paths`. Nothing is known of them, so each is kept whole."""

import re
from collections.abc import Iterable, Iterator, Mapping

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.apis.openai_shared import openai_usage
from lmcache.wire.conversation import Piece, Turn
from lmcache.wire.fields import Json
from lmcache.wire.framing.base import Frame
from lmcache.wire.reader import Reader

_NAME = re.compile(r"(?P<origin>https?://[^/@?#\s]+)?(?P<path>/[^?#\s]+)", re.IGNORECASE)


class WholeReader(Reader):
    """A body that arrives whole is an answer, unless it is JSON that says it is an error."""

    _is_json = False

    def read_head(self, model: str, headers: Mapping[str, str]) -> None:
        self._is_json = headers.get("content-type", "").lower().startswith("application/json")

    def usage(self) -> TokenUsage:
        return openai_usage(self.raw_usage)

    def read_body(self, text: str) -> Json | None:
        self.is_finished = self.has_finish_reason = bool(text)
        if not self._is_json:
            return None
        is_object = text.lstrip("\ufeff \t\r\n").startswith("{")
        return super().read_body(text if is_object else f'{{"value": {text}}}')

    def read_frame(self, frame: Frame) -> Json | None:
        is_known = frame.name == "error" or frame.data.startswith(("{", "[DONE]"))
        return super().read_frame(frame) if is_known else None

    def read_end(self) -> None:
        self.is_finished = self.has_finish_reason = True

    def _read_done(self) -> None:
        self.read_end()

    def _read_reply(self, reply: Json) -> None:
        self._note(reply.get("model"), reply.get("usage"))


class NamedPaths(Api):
    """Each name is how a path ends, or a whole URL. A star stands for any text with no slash."""

    provider = "http"
    endings = ()
    reader = WholeReader
    turns_field = "messages"
    reply_headers = ("content-disposition",)
    billing = "unknown"
    can_be_masked = False

    def __init__(self, names: Iterable[str]) -> None:
        if isinstance(names, str):
            raise TypeError(f"cache_paths is one string; give a list: [{names!r}]")
        self.patterns = [_pattern(name) for name in names]
        """Each matches a whole URL with no query. JavaScript can read them too."""

    def is_at(self, method: str, path: str) -> bool:
        return method == "POST" and any(re.fullmatch(each, path) for each in self.patterns)

    def is_call(self, body: Json) -> bool:
        return True

    def streams(self, request: ApiRequest) -> bool:
        return False  # Only its reply can tell.

    def keyed(self, body: Json) -> Json:
        return body

    def conversation(self, body: Json) -> Iterator[Turn]:
        return iter(())

    def pieces(self, document: Json) -> Iterator[Piece]:
        return iter(())


def _pattern(name: object) -> str:
    if not (found := _NAME.fullmatch(name) if isinstance(name, str) else None):
        raise ValueError(
            f"cache_paths has {name!r}; give a path such as /v1/audio/transcriptions, "
            "or a URL with a path and no login or query"
        )
    origin = (found["origin"] or "").lower()
    origin = origin.removesuffix(":443" if origin.startswith("https") else ":80")
    pattern = re.escape(origin + found["path"]).replace(r"\*", "[^/]*")
    return pattern if origin else f".*{pattern}"
