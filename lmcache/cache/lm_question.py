"""A neutral request, as the engine sees it."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from lmcache.cache.engine.context import setting
from lmcache.cache.entry import Answer, AnswerFormat
from lmcache.cache.keys.key import KeyDraft, draft_for_json, draft_for_request
from lmcache.cache.keys.record import Record
from lmcache.cache.keys.redaction import credentials_in_options, redact, why_unstorable
from lmcache.cache.masks.chains import Chains
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.request import Masked, mask_neutral
from lmcache.lm.protocol import Lm
from lmcache.lm.remote import RemoteLm
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse
from lmcache.lm.value import to_data
from lmcache.wire.reader import is_failure
from lmcache.wire.secrets import secret_values

logger = logging.getLogger("lmcache")

Accept = Callable[[LmResponse], bool]
_passed_on: ContextVar[tuple[LmRequest, tuple[Accept, ...]] | None]
_passed_on = ContextVar("lmcache_passed_on", default=None)


class LmQuestion:
    """A neutral request to an `Lm`."""

    __slots__ = (
        "_accepts",
        "_lm",
        "_secrets",
        "fingerprint",
        "model",
        "request",
        "sample",
        "temperature",
    )

    def __init__(self, lm: Lm, request: LmRequest, accept: Accept | None) -> None:
        try:
            fields = request.__dict__  # A model's attributes are slow to read.
            self.model: str = fields["model"]
            self.temperature: float | None = fields["sampling"].temperature
            is_named = fields["sample"] or "sample" in request.__pydantic_fields_set__
        except (AttributeError, KeyError):
            raise TypeError(
                f"the request is a {type(request).__name__}; give an "
                'LmRequest(model="...", messages=[Message.user("...")])'
            ) from None
        self.sample = request.sample if is_named else None
        self.request = request
        self.fingerprint = lm.fingerprint()
        self._lm = lm
        self._secrets: list[str] | None = None
        self._accepts: tuple[Accept, ...] = (accept,) if accept else ()
        if (outer := _passed_on.get()) and outer[0] is request:
            self._accepts += outer[1]

    @property
    def provider(self) -> str:
        return self._lm.id()

    @property
    def max_output_tokens(self) -> int | None:
        return self.request.sampling.max_output_tokens

    def draft(self, namespace: str) -> KeyDraft:
        return draft_for_request(self.fingerprint, self.request, namespace)

    def masked(self, masks: Masks, chains: Chains) -> Masked | None:
        masked = mask_neutral(to_data(self.request), masks) if masks.names else None
        return masked if masked and masked.values else None

    def masked_draft(self, masked: Masked, namespace: str) -> KeyDraft:
        return draft_for_json("masked lm", (self.fingerprint, masked.fields), namespace)

    def request_for(self, sample: int) -> LmRequest:
        if sample == self.request.sample:
            return self.request
        return self.request.model_copy(update={"sample": sample})

    def passing_on(self, request: LmRequest) -> AbstractContextManager[None]:
        """While `request` is with the `Lm`, a cache that it reaches refuses what this one does."""
        return setting(_passed_on, (request, self._accepts))

    def record(self, sample: int) -> Record:
        record: Record = redact(to_data(self.request_for(sample)), self.secrets())
        return record

    def why_unstorable(self, answer: Answer) -> str | None:
        secrets = self.secrets()
        return why_unstorable([str(to_data(answer))], secrets) if secrets else None

    def secrets(self) -> list[str]:
        if self._secrets is None:
            own = self._lm._secrets() if isinstance(self._lm, RemoteLm) else []
            hinted = credentials_in_options(to_data(self.request.provider_hints))
            self._secrets = secret_values(*own, *hinted, model=self.model)
        return self._secrets

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        if type(answer) is not LmResponse and not isinstance(answer, LmResponse):
            return False
        if is_failure(answer.finish_reason) and isinstance(self._lm, RemoteLm):
            return False  # An earlier release stored these.
        try:
            return not self._accepts or all(accept(answer) for accept in self._accepts)
        except Exception as error:  # A parser that raises has refused. The caller keeps the answer.
            logger.warning("accept raised %s, which counts as a refusal", type(error).__name__)
            return False
