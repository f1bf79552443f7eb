"""What is stored under a key, and its form as JSON. See specs/formats.md."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    NonNegativeInt,
    PlainValidator,
    ValidationError,
)
from pydantic_core import to_jsonable_python

from lmcache.cache.errors import DamagedEntryError, NewerEntryError, UncacheableError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.cache.limits import (
    FIRST_YEAR,
    LAST_YEAR,
    MAX_COUNT,
    MAX_DEPTH,
    MAX_ENTRY_BYTES,
    MAX_SECONDS,
    MAX_TTL,
    MAX_USD,
)
from lmcache.lm.cost import Cost
from lmcache.lm.frozen import EMPTY, JsonObject, freeze, nests_deeper
from lmcache.lm.messages import Message
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.value import Value, shared, to_data
from lmcache.support import jsontext

AnswerFormat = Literal["text", "json", "fallback"]

_is_header_name = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII).fullmatch
_is_header_value = re.compile(r"[^\x00\r\n\ud800-\udfff]*").fullmatch
_USD_DIGITS = len(str(MAX_USD - 1))
_LARGEST_EXPONENT = 400  # Beyond that of any float.


def _some(text: str) -> str:
    if not text:
        raise ValueError("a value is empty")
    return text


class HttpResponse(Value):
    """A provider's own reply: its JSON, or its server-sent events, as text."""

    status: int
    headers: JsonObject = EMPTY
    body: str
    usage: TokenUsage = Field(default_factory=shared(TokenUsage))
    model: str | None = None


Answer = LmResponse | HttpResponse


class Masking(Value):
    """What masks left out of an entry's key. See specs/masks.md.

    `names` are the masks that matched, `fields` those that were ignored, and `root` is what `cwd`
    stood for. `behind_handle` is a digest of the values, if a later call may continue the answer
    on the server. By placeholder, `quoted` has the values that a hit replaces in the answer, and
    `pinned` what else the answer has of a value, which a hit's must have too.
    """

    names: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    root: str | None = None
    behind_handle: str | None = None
    quoted: tuple[tuple[NonNegativeInt, Annotated[str, AfterValidator(_some)]], ...] = ()
    pinned: tuple[tuple[NonNegativeInt, str], ...] = ()

    @property
    def used(self) -> tuple[str, ...]:
        return self.names + self.fields


def _as_key(checked: str) -> LmCacheKey:
    return str.__new__(LmCacheKey, checked)


def _as_record(request: object) -> object:
    return freeze(to_data(request) if isinstance(request, LmRequest) else request)


class LmCacheEntry(Value):
    """One stored answer.

    `request` is JSON data, for audits and miss diffs, and a store's `get` may leave it out. A
    store of your own can keep `to_bytes()` and give back `from_bytes()`. An entry with `masks`
    has version 2, so that a release which could not rewrite its answer leaves it alone.
    """

    version: Literal[1, 2] = 1
    key: Annotated[str, Field(pattern=f"^{KEY_PATTERN}$"), AfterValidator(_as_key)]
    created_at: AwareDatetime = Field(
        default_factory=lambda: datetime.fromtimestamp(time.time(), UTC)
    )
    ttl: timedelta | None = Field(default=None, gt=timedelta(0), le=MAX_TTL)
    provider: str
    fingerprint: str
    model: str
    role: str | None = None
    namespace: str = ""
    format: AnswerFormat = "text"
    cost: Cost
    response: Answer = Field(union_mode="left_to_right")
    masks: Masking | None = None
    request: Annotated[Mapping[str, Any], PlainValidator(_as_record)] | None = Field(
        default=None, repr=False
    )

    def is_expired(self, now: float) -> bool:
        """`now` is in seconds, as `time.time()` gives it."""
        ttl = self.ttl
        return ttl is not None and now - self.created_at.timestamp() >= ttl.total_seconds()

    def to_bytes(self) -> bytes:
        return dump_entry(self)

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        """Raises LmCacheError if `data` is damaged or of a newer format."""
        try:
            entry: Self = cls.__pydantic_validator__.validate_json(data)
        except ValidationError:
            # Python's own parser also reads lone surrogates and a byte-order mark.
            entry = cls._from_document(data)
        if entry.__dict__["version"] != 1:
            _check_version(entry.version, has_masks=entry.masks is not None)
        if why := absurd_figure(entry) or absurd_depth(entry):
            raise DamagedEntryError(why)
        return entry

    @classmethod
    def _from_document(cls, data: bytes | str) -> Self:
        try:
            document = jsontext.load(data)
        except ValueError as error:
            raise DamagedEntryError(f"it is not JSON ({error})") from None
        if isinstance(document, dict) and isinstance(version := document.get("version"), int):
            _check_version(version, has_masks="masks" in document)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "entry"
            raise DamagedEntryError(f"{where}: {first['msg']}") from None


def _check_version(version: int, *, has_masks: bool) -> None:
    if version > (2 if has_masks else 1):
        raise NewerEntryError(f"it has format {version}; upgrade lmcache to read it")


def dump_entry(entry: LmCacheEntry, *, indent: int | None = None, request: bool = True) -> bytes:
    """Every field is written, and the request last, so that a hit need not parse it."""
    if why := absurd_figure(entry) or _deep_answer(entry.response):
        raise UncacheableError(why)
    response = to_data(entry.response)
    try:
        if not _is_plain(entry.response):
            (LmResponse if isinstance(entry.response, LmResponse) else HttpResponse)(**response)
    except ValidationError:
        raise UncacheableError("answer is of a subclass that could not be read back") from None
    document = entry.__dict__ | {
        "key": str(entry.key),
        "created_at": to_jsonable_python(entry.created_at),
        "ttl": None if entry.ttl is None else entry.ttl.total_seconds(),
        "cost": to_data(entry.cost),
        "response": response,
    }
    if entry.masks is None:
        del document["masks"]
    else:
        document.update(version=2, masks=to_data(entry.masks))
    if not request:
        del document["request"]
    data = jsontext.dump(document, indent)
    check_entry_size(len(data))
    return data


def absurd_figure(entry: LmCacheEntry) -> str | None:
    """Names a value that has the right type, but cannot be summed, shown or sent."""
    fields = entry.__dict__  # Every hit comes here, and a model's attributes are slow to read.
    cost, answer = fields["cost"].__dict__, fields["response"]
    usd = cost["usd"]
    if not FIRST_YEAR <= fields["created_at"].year <= LAST_YEAR:
        return f"created_at is not between the years {FIRST_YEAR} and {LAST_YEAR}"
    if (
        cost["llm_calls"] > MAX_COUNT
        or cost["input_tokens"] > MAX_COUNT
        or cost["output_tokens"] > MAX_COUNT
    ):
        return f"cost has a count over {MAX_COUNT:.0e}"
    if cost["seconds"] > MAX_SECONDS:
        return f"cost.seconds is over {MAX_SECONDS:.0e}"
    if usd is not None and not -_LARGEST_EXPONENT <= usd.adjusted() < _USD_DIGITS:
        return f"cost.usd is over {MAX_USD:.0e}, or has too many places"
    for count in answer.usage.__dict__.values():
        if type(count) is int and count > MAX_COUNT:
            return f"response.usage has a count over {MAX_COUNT:.0e}"
    if type(answer) is not LmResponse and isinstance(answer, HttpResponse):
        if not 200 <= answer.status <= 599:
            return "response.status is not that of an HTTP reply"
        for name, value in answer.headers.items():
            if not (_is_header_name(name) and isinstance(value, str) and _is_header_value(value)):
                return "response.headers has one that HTTP cannot carry"
    return None


def absurd_depth(entry: LmCacheEntry) -> str | None:
    """Names the part of an entry that nests too deeply to be written or compared."""
    fields = entry.__dict__
    request = fields["request"]
    return (request and deep_request(request)) or _deep_answer(fields["response"])


def deep_request(request: Mapping[str, Any]) -> str | None:
    # A request's record wraps the values that the limit is for.
    is_deep = nests_deeper(request, MAX_DEPTH + 10)
    return f"request nests deeper than {MAX_DEPTH} levels" if is_deep else None


def _is_plain(answer: Answer) -> bool:
    """Whether it is only text and figures, in our own types."""
    if type(answer.usage) is not TokenUsage:
        return False
    if type(answer) is LmResponse:
        is_text = type(answer.assistant) is Message and type(answer.assistant.content) is str
        return is_text and answer.continuation is None
    return type(answer) is HttpResponse


def _deep_answer(answer: Answer) -> str | None:
    fields = answer.__dict__
    is_flat = "assistant" not in fields or (
        type(fields["assistant"].content) is str and not (fields["extra"] or fields["continuation"])
    )
    # The answer's own wrapping adds a few levels to the values inside it.
    if is_flat or not nests_deeper(to_data(answer), MAX_DEPTH + 5):
        return None
    return f"answer nests deeper than {MAX_DEPTH} levels"


def check_entry_size(size: int) -> None:
    if size > MAX_ENTRY_BYTES:
        raise UncacheableError(f"entry is larger than {MAX_ENTRY_BYTES // 2**20} MiB")


def with_fields(entry: LmCacheEntry, **trusted: object) -> LmCacheEntry:
    """A copy with some fields changed, which does not validate and copy a long request again."""
    copy = entry.__copy__()
    copy.__dict__.update(trusted)
    copy.__pydantic_fields_set__.update(trusted)
    return copy
