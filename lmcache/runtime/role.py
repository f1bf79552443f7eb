"""A role: a provider and a model with a name in a run."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

from lmcache.cache.cached_lm import BaseCachedLm
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.engine import Engine, Repeats
from lmcache.cache.engine.path import run_call
from lmcache.cache.lm_question import Accept, LmQuestion
from lmcache.cache.outcome import Cached
from lmcache.cache.policy import LmCachePolicy
from lmcache.lm.cost import Metered
from lmcache.lm.messages import Message
from lmcache.lm.protocol import Lm
from lmcache.lm.request import LmRequest, ProviderHints, SamplingOptions, Tool
from lmcache.runtime.attempts import ParseQuestion, ParseSender
from lmcache.runtime.parse import Parser
from lmcache.support.waiting import run_blocking

M = TypeVar("M", bound=BaseModel)

Prompt = str | Message | Sequence[Message | dict[str, Any]] | LmRequest


@dataclass(frozen=True)
class Role:
    """`system`, `sampling`, `tools` and `provider_hints` go with a string or with messages.

    A whole `LmRequest` is sent as it is. `max_concurrency` limits live calls, and never hits.
    """

    lm: Lm
    model: str
    _: KW_ONLY
    policy: LmCachePolicy | str | None = None
    system: str | None = None
    sampling: SamplingOptions | None = None
    tools: Sequence[Tool] = ()
    provider_hints: ProviderHints | None = None
    max_concurrency: int | None = None
    accept: Accept | None = None
    repeats: Repeats = "same"

    def __post_init__(self) -> None:
        if self.policy is not None:
            LmCachePolicy(self.policy)


class RoleLm(BaseCachedLm[Prompt]):
    """What `run[name]` gives. Each method takes a string, messages or a whole `LmRequest`."""

    def __init__(self, name: str, role: Role, engine: Engine) -> None:
        super().__init__(role.lm, engine, role.accept)
        self._name = name
        self._model = role.model
        self._opening = () if role.system is None else (Message.system(role.system),)
        options = {name: getattr(role, name) for name in ("sampling", "tools", "provider_hints")}
        given = {name: option for name, option in options.items() if option}
        checked = LmRequest(model=role.model, messages=[Message.user("")], **given)
        self._fields = {name: getattr(checked, name) for name in ("model", *given)}

    def _question(self, request: Prompt) -> LmQuestion:
        return LmQuestion(self._inner, self._request(request), self._accept)

    def _request(self, prompt: Prompt) -> LmRequest:
        messages: Sequence[object]
        if isinstance(prompt, str):
            messages = [*self._opening, {"role": "user", "content": prompt}]
        elif type(prompt) is LmRequest or isinstance(prompt, LmRequest):
            if prompt.model != self._model:
                raise ValueError(
                    f"role {self._name!r} uses model {self._model!r}, and the request names "
                    f"{prompt.model!r}; change one of them"
                )
            return prompt
        elif isinstance(prompt, Sequence):
            messages = [*self._opening, *prompt] if prompt else []
        elif isinstance(prompt, Message | dict):
            messages = [*self._opening, prompt]
        else:
            raise TypeError(
                f"the prompt is a {type(prompt).__name__}; give a string, messages or an LmRequest"
            )
        return LmRequest.model_validate({**self._fields, "messages": messages})

    async def parse(
        self,
        request: Prompt,
        kind: type[M],
        policy: LmCachePolicy | str | None = None,
        *,
        attempts: int = 3,
    ) -> Cached[M]:
        """The answer as a `kind`, asked for up to `attempts` times. Raises ParseError after that.

        The attempts are one call to the cache, so a rerun is one hit, on the value or the error.
        """
        if type(attempts) is not int or attempts < 1:
            raise ValueError(f"attempts is {attempts!r}; give a whole number from 1 up")
        parser: Parser[M] = _parser(kind)
        asked = self._request(request).model_copy(update={"output": parser.output})
        call = Call(
            self._engine, ParseQuestion(self._inner, asked, self._accept, parser, attempts), policy
        )
        result = await run_call(call, ParseSender(self._sender))
        assert isinstance(result, Metered)
        return parser.typed(result)

    def parse_sync(
        self,
        request: Prompt,
        kind: type[M],
        policy: LmCachePolicy | str | None = None,
        *,
        attempts: int = 3,
    ) -> Cached[M]:
        """`parse` for scripts and notebooks."""
        return run_blocking(self.parse(request, kind, policy, attempts=attempts))


_parser = lru_cache(maxsize=256)(Parser)
