"""What lmcache needs to know of an API. Each module of `wire/apis/` answers it for one."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import MappingProxyType
from typing import ClassVar, Literal, NamedTuple

from lmcache.wire.batches.layout import Layout
from lmcache.wire.conversation import Piece, Turn, answers
from lmcache.wire.fields import Json, as_count, as_text, read_object
from lmcache.wire.framing.base import Frame, Framing
from lmcache.wire.framing.sse import Sse
from lmcache.wire.marks import with_sampling
from lmcache.wire.reader import Reader, is_failure

Names = tuple[str, ...]


class ApiRequest(NamedTuple):
    """A request to an API. `path` may have the scheme and host before it."""

    path: str
    query: tuple[tuple[str, str], ...]
    body: Json
    headers: Mapping[str, str] = MappingProxyType({})


class Api(ABC):
    """Describes one API. The defaults are what most of them do."""

    provider: ClassVar[str]
    """Whose API it is, as the price list names them."""
    endings: ClassVar[Names]
    """How its paths end. It is recognised at any host, and under any prefix."""
    within: ClassVar[str] = ""
    """What its paths also have in them, where their ending says too little."""
    method: ClassVar[str] = "POST"
    reader: ClassVar[type[Reader]]
    framing: ClassVar[type[Framing]] = Sse
    turns_field: ClassVar[str]
    """The field of a request that lists the conversation."""
    system_fields: ClassVar[Names] = ()
    """The other fields that `conversation` shows."""
    limit_fields: ClassVar[Names] = ()
    """The names of a request's limit on output tokens."""
    signed_fields: ClassVar[frozenset[str]] = frozenset()
    """An object with one of these is signed or encrypted: the provider refuses it if changed."""
    finish_fields: ClassVar[Names] = ()
    """The names under which a reply gives its finish reasons."""
    echo_fields: ClassVar[Names] = ()
    """The fields of a request that its reply repeats, secrets and all."""
    echoed_ids: ClassVar[Names] = ()
    """Others that it repeats, which hold no secret and which people ignore in keys."""
    can_be_masked: ClassVar[bool] = True
    """False if a reply is made from the request's exact text, as a vector is."""
    reply_headers: ClassVar[Names] = ()
    """How the names start of further headers that its clients read, and so are stored."""
    billing: ClassVar[Literal["tokens", "free", "unknown"]] = "tokens"
    is_served_live: ClassVar[bool] = True
    """False if its answers go stale, so that a stored one is served only offline."""
    batch_layout: ClassVar[Layout | None] = None
    """For an API whose inputs are each cached alone."""

    # The request.

    def is_at(self, method: str, path: str) -> bool:
        return method == self.method and path.endswith(self.endings) and self.within in path

    def is_from(self, user_agent: str, path: str) -> bool:
        """False if a request at its path, with no body to tell by, is for some other service."""
        return True

    @abstractmethod
    def is_call(self, body: Json) -> bool:
        """Whether this is its body. Other services may have a path that ends as its own does."""

    def opened(self, body: Json) -> Json:
        """The body as it is keyed and recorded, with any call that it wraps brought to the top."""
        return body

    def model(self, request: ApiRequest) -> str:
        return as_text(request.body.get("model"))

    def options(self, body: Json) -> Json:
        """The object that holds the temperature and the output limit."""
        return body

    def temperature(self, body: Json) -> float | None:
        temperature = self.options(body).get("temperature")
        return temperature if isinstance(temperature, int | float) else None

    def max_output_tokens(self, body: Json) -> int | None:
        options = self.options(body)
        return next(filter(None, (as_count(options.get(name)) for name in self.limit_fields)), None)

    def streams(self, request: ApiRequest) -> bool:
        return request.body.get("stream") is True

    def keyed(self, body: Json) -> Json:
        """The body as its key sees it, with the marks of `wire/marks.py`. It can never change."""
        keyed = with_sampling(body)
        if keyed.get("stream") is False:
            del keyed["stream"]
        return keyed

    def is_maskable(self, body: Json) -> bool:
        return self.can_be_masked

    def continues(self, body: Json) -> str | None:
        """The handle of the earlier reply that it goes on from, in place of that one's turns."""
        return None

    def server_state(self, body: Json) -> str | None:
        """What makes the call depend on, or change, something that the server holds."""
        return None

    def bypass(self, request: ApiRequest) -> str | None:
        """Why the call must pass through the cache."""
        state = self.server_state(request.body)
        return state and f"state on the server: {state}"

    def uncountable(self, request: ApiRequest) -> str | None:
        """What kind of call this is, and what to do, if its reply will report no usage."""
        return None

    @abstractmethod
    def conversation(self, body: Json) -> Iterator[Turn]: ...

    # The reply.

    @abstractmethod
    def pieces(self, document: Json) -> Iterator[Piece]:
        """Where the answer lies in a plain reply, or in one event of a stream."""

    def handle_in(self, body: str) -> str | None:
        """The handle by which a later request `continues` a stored reply."""
        return None

    def frames(self, body: str) -> list[Frame] | None:
        """A stored stream's events, or None if `body` is a plain reply."""
        if read_object(body) is not None:
            return None
        framing = self.framing()
        return [*framing.feed(body.encode(framing.charset, "replace")), *framing.feed(b"")]

    def documents(self, body: str) -> list[Json]:
        """A stored reply, or each of its events. One that is not a JSON object is empty."""
        if (plain := read_object(body)) is not None:
            return [plain]
        return [read_object(frame.data) or {} for frame in self.frames(body) or ()]

    def with_documents(self, body: str, changed: Mapping[int, Json]) -> str:
        """A stored reply with some of its `documents` replaced. The rest keep their bytes."""
        texts = {at: json.dumps(each, separators=(",", ":")) for at, each in changed.items()}
        if (frames := self.frames(body)) is None:
            return texts.get(0, body)
        data, pieces, start = body.encode(self.framing.charset, "replace"), [], 0
        for at, (name, _, end) in enumerate(frames):
            pieces.append(self.framing.encode(name, texts[at]) if at in texts else data[start:end])
            start = end
        return b"".join([*pieces, data[start:]]).decode(self.framing.charset)

    def answers(self, body: str) -> list[Turn]:
        """What a stored reply says, plain or streamed: a turn for each choice."""
        documents = filter(None, self.documents(body))
        return answers([piece for document in documents for piece in self.pieces(document)])

    def is_answer(self, request_body: Json, body: str) -> bool:
        """False for a stored reply that failed, which an earlier release took for an answer."""
        reasons = [reason for find in _finders(self.finish_fields) for reason in find(body)]
        # Every hit comes this way, so only a doubtful one is parsed.
        if not self.finish_fields or (reasons and not any(map(is_failure, reasons))):
            return True
        reader, frames = self.reader(request_body), self.frames(body)
        if frames is None:
            reader.read_body(body)
        for frame in frames or ():
            reader.read_frame(frame)
        return reader.is_finished and not reader.failure


@cache
def _finders(fields: Names) -> list[Callable[[str], list[str]]]:
    """For each field, what finds its values in JSON text."""
    return [re.compile(rf'{name}"\s*:\s*"([^"]+)').findall for name in fields]
