"""An HTTP request, as the engine sees it."""

import re
from collections.abc import Collection, Iterator
from copy import copy

import httpx2

from lmcache.cache.engine.context import LONGEST_LABEL
from lmcache.cache.entry import Answer, AnswerFormat, HttpResponse
from lmcache.cache.errors import UncacheableError
from lmcache.cache.keys.key import KeyDraft, draft_for_json
from lmcache.cache.keys.record import Record
from lmcache.cache.keys.redaction import redact, why_unstorable, with_digests
from lmcache.cache.limits import MAX_REQUEST_BYTES
from lmcache.cache.masks.chains import Chains
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.fields import IGNORED_BY_DEFAULT, FieldPath
from lmcache.cache.masks.request import Masked, mask_body
from lmcache.cache.policy import READ_ONLY, READ_WRITE, REFRESH, LmCachePolicy
from lmcache.http.credentials import accounts_of, secrets_of
from lmcache.http.echoes import echo_ignored, restore_echoes
from lmcache.http.envelope import address_of, header_in, keyed_headers, shown_headers
from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.apis import api_of, apis_at
from lmcache.wire.apis.named_paths import NamedPaths
from lmcache.wire.bodies import CODINGS, decompressed, described, json_object
from lmcache.wire.fields import Json

_POLICY, _SAMPLE, _ROLE, _LABEL = _CONTROLS = tuple(
    f"x-lmcache-{name}" for name in ("policy", "sample", "role", "label")
)
NOT_A_CALL = "not a model call"
BYPASS = "lmcache_bypass"  # A request's extension: the reason to count it under, if it is no call.


class HttpQuestion:
    """An HTTP request, and what its API says of it once `read_body` has been called.

    `api` is None for a request that is no model call, and `bypass` says why a call has no key.
    """

    _ignored_fields: tuple[FieldPath, ...] = ()
    _asked: ApiRequest

    def __init__(
        self,
        request: httpx2.Request,
        ignored_headers: Collection[str],
        cache_paths: NamedPaths | None = None,
    ) -> None:
        url, netloc = request.url, request.url.netloc
        self.request = request
        self.address = address_of(url.scheme, netloc, url.raw_path)
        self.fingerprint = self.address.base
        self.raw_headers = request.headers.raw
        self.headers, self._controls = keyed_headers(self.raw_headers, netloc, ignored_headers)
        is_named = cache_paths and cache_paths.is_at(request.method, self.fingerprint)
        self._named = cache_paths if is_named else None
        self.api = next(iter(apis_at(request.method, self.fingerprint)), self._named)
        if self.api and request.method == "GET":
            is_ours = self.api.is_from(request.headers.get("user-agent", ""), self.fingerprint)
            self.api = self.api if is_ours else None
        self.body: Json = {}
        self.bypass: str | None = request.extensions.get(BYPASS, NOT_A_CALL)
        self.model = ""
        self.temperature: float | None = None
        self.policy: LmCachePolicy | None = None
        self.sample: int | None = None
        self.role: str | None = None
        self._secrets: list[str] | None = None
        self.label: str | None = None

    def read_controls(self) -> None:
        """Raises ValueError, naming the header and the fix."""
        for name, raw in self._controls.items():
            value = raw.decode(errors="replace").strip()
            if name == _POLICY:
                try:
                    self.policy = LmCachePolicy(value)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
            elif name == _SAMPLE:
                if not re.fullmatch("[0-9]{1,18}", value):
                    raise ValueError(f"{name} is {value!r}; give a whole number from 0 up")
                self.sample = int(value)
            elif name == _ROLE:
                self.role = value or None
            elif name == _LABEL:
                if len(value) > LONGEST_LABEL:
                    raise ValueError(f"{name} is longer than {LONGEST_LABEL} characters")
                self.label = value or None
            else:
                raise ValueError(f"unknown header {name}; use {', '.join(_CONTROLS)}")

    def read_body(self, content: bytes) -> None:
        """Raises BodyTooLargeError."""
        self.api = api = self._recognised(content)
        if api is None:
            return
        self._asked = ApiRequest(self.fingerprint, self.address.query, self.body, self.headers)
        self.model = api.model(self._asked)
        self.temperature = api.temperature(self.body)
        self.bypass = api.bypass(self._asked)

    @property
    def streams(self) -> bool:
        return self.api is not None and self.api.streams(self._asked)

    @property
    def max_output_tokens(self) -> int | None:
        return self.api.max_output_tokens(self.body) if self.api else None

    @property
    def uncountable(self) -> str | None:
        """Why a budget cannot count it."""
        return self.api.uncountable(self._asked) if self.api else None

    def record_for_offline(self, policy: LmCachePolicy) -> None:
        """Keeps the call live under `policy`, unless that is `cache-only`."""
        if policy is READ_WRITE:
            self.policy = REFRESH
        elif policy is READ_ONLY:
            self.bypass = "served only offline"

    def _recognised(self, content: bytes) -> Api | None:
        """Sets `body` if the request is a call, and otherwise `bypass`."""
        coding = header_in(self.raw_headers, b"content-encoding")
        coding = "identity" if coding is None else coding.strip().lower()
        if coding in CODINGS:
            if (plain := decompressed(content, coding, MAX_REQUEST_BYTES)) is None:
                self.bypass = f"body is not valid {coding}"
                return None
            content = plain
            self.headers.pop("content-encoding", None)
        method = self.request.method
        body = {} if method == "GET" and not content else json_object(content)
        if body is not None and (api := api_of(method, self.fingerprint, body)):
            self.body = api.opened(body)
            return api
        if self._named:
            kind, self.body = described(content, self.request.headers.get("content-type", ""))
            # Either may choose the form of the answer, in an API that is not known.
            accepted = self.request.headers.get("accept", "*/*")
            self.headers |= {"content-type": kind, "accept": accepted}
        elif body is None and coding not in ("identity", *CODINGS):
            self.bypass = "body is compressed, and not with gzip or deflate"
        elif body is None:
            self.bypass = "body is not a JSON object"
        return self._named

    @property
    def provider(self) -> str:
        return self.api.provider if self.api else "http"

    def draft(self, namespace: str) -> KeyDraft:
        if self.bypass or not self.api:
            raise UncacheableError(self.bypass)
        return self._draft("http", self.api.keyed(self.body), namespace)

    def masked(self, masks: Masks, chains: Chains) -> Masked | None:
        api, body = self.api, self.body
        if not (IGNORED_BY_DEFAULT in body or masks) or not api or api is self._named:
            return None
        masked = mask_body(api, body, masks, link=chains.follow(api.continues(body)))
        self._ignored_fields = masks.fields
        return masked if masked.is_changed else None

    def masked_draft(self, masked: Masked, namespace: str) -> KeyDraft:
        return self._draft("masked http" if masked.values else "http", masked.fields, namespace)

    def _draft(self, kind: str, body: Json, namespace: str) -> KeyDraft:
        base, query, _ = self.address
        return draft_for_json(
            kind, (self.request.method, base, query, self.headers, body), namespace
        )

    def record(self, sample: int) -> Record:
        return {
            "method": self.request.method,
            "url": with_digests(self.address.shown(), self.secrets()),
            "headers": shown_headers(self.headers),
            # An agent that prints its environment puts its own key into its next prompt.
            "body": redact(self.body, [*self.secrets(), *accounts_of(self.request)]),
            "sample": sample,
        }

    def secrets(self) -> list[str]:
        if self._secrets is None:
            self._secrets = secrets_of(self.request, self.body, self.model)
        return self._secrets

    def with_body(self, body: Json) -> "HttpQuestion":
        """The same call to its API, with other inputs."""
        question = copy(self)
        question.body = body
        return question

    def why_unstorable(self, answer: Answer) -> str | None:
        assert isinstance(answer, HttpResponse)
        return why_unstorable(self._texts_of(answer), self.secrets())

    def _texts_of(self, answer: HttpResponse) -> Iterator[str]:
        yield answer.body
        yield from map(str, answer.headers.values())
        if self.api and self.streams:  # A stream gives a secret a few letters at a time.
            yield str(self.api.answers(answer.body))

    def served(self, stored: HttpResponse) -> HttpResponse:
        """A stored answer as this request is given it: with the secrets that it echoed put back."""
        body = restore_echoes(stored.body, self.api.echo_fields if self.api else (), self.body)
        if self.api and self._ignored_fields:
            body = echo_ignored(body, self.api, self._ignored_fields, self.body)
        return stored if body is stored.body else stored.model_copy(update={"body": body})

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        if type(answer) is not HttpResponse:
            return False
        return self.api is None or self.api.is_answer(self.body, answer.body)
