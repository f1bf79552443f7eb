"""Cancellations, timeouts, retries, budgets and store outages, mixed at random."""

import asyncio
import json
import random
from contextlib import suppress
from decimal import Decimal

import httpx2
import openai
import pytest

from lmcache import Budget, BudgetExceededError, LmProviderError, Price, Role, Runtime
from lmcache.providers import OpenAiLm
from tests.helpers import DictStore

CENT = Decimal("0.01")


class FlakyStore(DictStore):
    is_down = False

    async def get(self, key):
        await self._reach()
        return await super().get(key)

    async def put(self, key, entry):
        await self._reach()
        await super().put(key, entry)

    async def _reach(self):
        await asyncio.sleep(0)
        if self.is_down:
            raise OSError("down")


class Provider:
    """Names the prompt in each answer, and bills a cent for each that it finishes."""

    def __init__(self, chance):
        self.finished, self.interrupted, self._chance = [], 0, chance

    async def __call__(self, request):
        prompt = json.loads(request.content)["messages"][0]["content"]
        try:
            await asyncio.sleep(self._chance.random() * 0.02)
        except asyncio.CancelledError:
            self.interrupted += 1
            raise
        if self._chance.random() < 0.1:
            return httpx2.Response(400, json={"error": {"message": "no"}})
        self.finished.append(f"{prompt}/{len(self.finished)}")
        choice = {"message": {"content": self.finished[-1]}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 50, "completion_tokens": 50}
        return httpx2.Response(200, json={"choices": [choice], "usage": usage})


@pytest.mark.parametrize("seed", range(12))
async def test_nothing_paid_is_lost_or_misdelivered_and_the_budget_holds(seed, monkeypatch):
    chance, store = random.Random(seed), FlakyStore()
    if seed % 4 == 3:  # Room for only a few unwritten answers.
        monkeypatch.setattr("lmcache.cache.engine.unwritten.MAX_BYTES", 2000)
    provider, limit = Provider(random.Random(seed)), chance.choice(["0.055", "0.205", "100"])
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(provider))
    sdk = openai.AsyncOpenAI(base_url="http://model.invalid", api_key="made-up", http_client=http)
    role = Role(OpenAiLm(client=sdk), "m", max_concurrency=chance.choice([None, 8]))
    prices = {"m": Price(input=100, output=100)}
    run = Runtime({"a": role}, store=store, budget=Budget(usd=limit), prices=prices)
    received = []

    async def ask_with_retries(prompt, start, timeouts):
        await asyncio.sleep(start)
        for timeout in timeouts:
            with suppress(TimeoutError, LmProviderError, BudgetExceededError):
                result = await asyncio.wait_for(run["a"].complete(prompt), timeout)
                return received.append((prompt, result.value.text))
        return None

    async with run:
        await ask_with_retries("warm", 0, [None])
        callers = [
            asyncio.create_task(
                ask_with_retries(
                    str(chance.randrange(40)),
                    chance.random() * 0.1,
                    [chance.random() * 0.02, chance.random() * 0.05, None],
                )
            )
            for _ in range(120)
        ]
        for _ in range(20):
            await asyncio.sleep(0.005)
            chance.choice(callers).cancel()
            store.is_down = chance.random() < 0.4
        await asyncio.wait(callers)
        store.is_down = False

    assert [each.exception() for each in callers if not each.cancelled() and each.exception()] == []
    assert received and all(text.startswith(f"{prompt}/") for prompt, text in received)
    total, stored = run.report().total, [each.response.text for each in store.entries.values()]
    assert total.spent.usd == len(provider.finished) * CENT < Decimal(limit) + CENT
    assert provider.interrupted == 0
    answered = {text.partition("/")[0] for text in provider.finished}
    assert len(answered - {text.partition("/")[0] for text in stored}) <= total.lost
    # A prompt is paid for again only when its stored answer could not be read, or was lost.
    assert len(provider.finished) - len(answered) <= total.store_faults
    assert total.lost == 0 or seed % 4 == 3
