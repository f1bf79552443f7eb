"""What is stored under a key, and its form as JSON. See specs/formats.md."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, PlainValidator, ValidationError
from pydantic_core import to_jsonable_python

from lmcache.cache.errors import DamagedEntryError, NewerEntryError, UncacheableError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.cache.limits import MAX_DEPTH, MAX_ENTRY_BYTES, MAX_TTL
from lmcache.lm.cost import Cost
from lmcache.lm.frozen import EMPTY, JsonObject, freeze, nests_deeper
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.value import Value, shared, to_data
from lmcache.support import jsontext

ENTRY_VERSION = 1
AnswerFormat = Literal["text", "json", "fallback"]


class HttpResponse(Value):
    """A provider's own reply: its JSON, or its server-sent events, as text."""

    status: int
    headers: JsonObject = EMPTY
    body: str
    usage: TokenUsage = Field(default_factory=shared(TokenUsage))
    model: str | None = None


Answer = LmResponse | HttpResponse


def _as_key(checked: str) -> LmCacheKey:
    return str.__new__(LmCacheKey, checked)


def _as_record(request: object) -> object:
    return freeze(to_data(request) if isinstance(request, LmRequest) else request)


class LmCacheEntry(Value):
    """One stored answer.

    `request` is JSON data, for audits and miss diffs, and a store's `get` may leave it out. A
    store of your own can keep `to_bytes()` and give back `from_bytes()`.
    """

    version: Literal[1] = 1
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
            return cls._from_document(data)
        return entry

    @classmethod
    def _from_document(cls, data: bytes | str) -> Self:
        try:
            document = jsontext.load(data)
        except ValueError as error:
            raise DamagedEntryError(f"it is not JSON ({error})") from None
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > ENTRY_VERSION:
            raise NewerEntryError(f"it has format {version}; upgrade lmcache to read it")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "entry"
            raise DamagedEntryError(f"{where}: {first['msg']}") from None


def dump_entry(entry: LmCacheEntry, *, indent: int | None = None, request: bool = True) -> bytes:
    """Every field is written, and the request last, so that a hit need not parse it."""
    response = to_data(entry.response)
    # The entry's own wrapping adds a few levels to the values inside it.
    if nests_deeper(response, MAX_DEPTH + 5):
        raise UncacheableError(f"answer nests deeper than {MAX_DEPTH} levels")
    try:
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
    if not request:
        del document["request"]
    data = jsontext.dump(document, indent)
    check_entry_size(len(data))
    return data


def check_entry_size(size: int) -> None:
    if size > MAX_ENTRY_BYTES:
        raise UncacheableError(f"entry is larger than {MAX_ENTRY_BYTES // 2**20} MiB")


def with_fields(entry: LmCacheEntry, **trusted: object) -> LmCacheEntry:
    """A copy with some fields changed, which does not validate and copy a long request again."""
    copy = entry.__copy__()
    copy.__dict__.update(trusted)
    copy.__pydantic_fields_set__.update(trusted)
    return copy
