"""lmcache and its peers, each through its public API, over one provider that counts its calls."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workload import ANSWER, MODEL, Conversation

from lmcache import (
    CachedLm,
    Cost,
    LmRequest,
    LmResponse,
    Message,
    Metered,
    Role,
    Runtime,
    TokenUsage,
    open_store,
)


class Provider:
    """Answers at once, or after `delay` seconds. It is also an `Lm`."""

    def __init__(self) -> None:
        self.calls: list[None] = []  # Appending is safe among threads.
        self.delay = 0.0
        self.response = LmResponse(
            assistant=Message.assistant(ANSWER),
            usage=TokenUsage(input_tokens=500, output_tokens=250),
            model=MODEL,
            provider_response_id="chatcmpl-0123456789",
        )
        self._cost = Cost(llm_calls=1, input_tokens=500, output_tokens=250, seconds=1.5, usd="0.01")

    def answer(self) -> LmResponse:
        self.calls.append(None)
        if self.delay:
            time.sleep(self.delay)
        return self.response

    def id(self) -> str:
        return "bench"

    def fingerprint(self) -> str:
        return "bench/1"

    async def complete(self, request: object) -> Metered[LmResponse]:
        self.calls.append(None)
        if self.delay:
            await asyncio.sleep(self.delay)
        return Metered(self.response, self._cost)


@dataclass
class Contender:
    """Only `call` is timed. It takes what `prepare` makes, and `text` reads its result."""

    prepare: Callable[[Conversation], Any]
    call: Callable[[Any], Any]
    text: Callable[[Any], str]
    is_async: bool = False


def as_request(messages: Conversation) -> LmRequest:
    return LmRequest(model=MODEL, messages=messages, sampling={"temperature": 0})


def as_body(messages: Conversation) -> dict[str, Any]:
    return {"model": MODEL, "messages": messages, "temperature": 0}


def _ours(lm: Any, prepare: Callable[[Conversation], Any] = as_request) -> Contender:
    return Contender(prepare, lm.complete, lambda result: result.value.text, is_async=True)


def cached_lm(name: str, provider: Provider, folder: Path) -> Contender:
    location = {"memory": "memory:", "redis": os.environ.get("BENCH_REDIS_URL")}.get(name)
    return _ours(CachedLm(provider, open_store(location or folder / name), on_error="raise"))


def role(provider: Provider, folder: Path) -> Contender:
    return _ours(Runtime({"r": Role(provider, MODEL)}, store=folder / "cache.sqlite")["r"])


def role_with_dicts(provider: Provider, folder: Path) -> Contender:
    """The role has to validate the messages and build the request, and that is timed too."""
    return _ours(Runtime({"r": Role(provider, MODEL)}, store=folder / "cache.sqlite")["r"], list)


def by_hand(cache: Any, provider: Provider, keep: Callable[[LmResponse], Any]) -> Contender:
    def call(body: dict[str, Any]) -> Any:
        key = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        found = cache.get(key)
        if found is None:
            found = cache[key] = keep(provider.answer())
        return found

    return Contender(as_body, call, lambda found: getattr(found, "text", found))


def by_hand_on_disk(
    keep: Callable[[LmResponse], Any], provider: Provider, folder: Path
) -> Contender:
    import diskcache

    return by_hand(diskcache.Cache(folder), provider, keep)


def dspy_lm(
    provider: Provider, folder: Path, cache: bool = True, is_async: bool = False
) -> Contender:
    os.environ["DSPY_CACHEDIR"] = str(folder)
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import dspy
    from dspy import lm15

    def as_theirs(answer: LmResponse) -> lm15.Response:
        return lm15.Response(
            id="chatcmpl-0123456789",
            model=MODEL,
            message=lm15.Message.assistant([lm15.TextPart(answer.text)]),
            finish_reason="stop",
            usage=lm15.Usage(input_tokens=500, output_tokens=250, total_tokens=750),
        )

    class Engine:
        def complete(self, request: lm15.Request) -> lm15.Response:
            return as_theirs(provider.answer())

    class AsyncEngine:
        async def complete(self, request: lm15.Request) -> lm15.Response:
            return as_theirs((await provider.complete(request)).value)

    def prepare(messages: Conversation) -> lm15.Request:
        system = "".join(each["content"] for each in messages if each["role"] == "system")
        turns = [
            getattr(lm15.Message, each["role"])(each["content"])
            for each in messages
            if each["role"] != "system"
        ]
        config = lm15.Config(temperature=0)
        return lm15.Request(model=MODEL, system=system or None, messages=turns, config=config)

    lm = dspy.LM(MODEL, engine=Engine(), async_engine=AsyncEngine(), cache=cache)
    return Contender(prepare, lm.acall if is_async else lm, lambda reply: reply.text, is_async)


def langchain_model(provider: Provider, folder: Path) -> Contender:
    from langchain_community.cache import SQLiteCache
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.messages import convert_to_messages

    class Model(SimpleChatModel):
        _llm_type = "bench"

        def _call(self, *arguments: object, **options: object) -> str:
            return provider.answer().text

    model = Model(cache=SQLiteCache(str(folder / "langchain.db")))
    return Contender(convert_to_messages, model.invoke, lambda message: message.text)


CONTENDERS: dict[str, Callable[[Provider, Path], Contender]] = {
    "lmcache memory": partial(cached_lm, "memory"),
    "lmcache SQLite": partial(cached_lm, "cache.sqlite"),
    "lmcache JSON": partial(cached_lm, "shards"),
    "lmcache Redis": partial(cached_lm, "redis"),
    "lmcache role": role,
    "lmcache role, given dicts": role_with_dicts,
    "by hand, dict": lambda provider, folder: by_hand({}, provider, lambda response: response),
    "by hand, diskcache": partial(by_hand_on_disk, lambda response: response),
    "by hand, diskcache, text only": partial(by_hand_on_disk, lambda response: response.text),
    "DSPy": dspy_lm,
    "DSPy, async": partial(dspy_lm, is_async=True),
    "LangChain": langchain_model,
    "no cache": lambda provider, folder: _ours(provider),
    "DSPy, no cache": partial(dspy_lm, cache=False),
}
