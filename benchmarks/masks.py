"""What masks cost a hit of 100 KB from SQLite: `masks.py` prints medians, in microseconds, as JSON.

Every masked hit has values that no earlier call had, and its answer is checked to have them.
"""

import json
import random
import statistics
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from time import thread_time_ns

import httpx2
from workload import ANSWER, MODEL, Conversation, conversation

from lmcache import CachedLm, LmRequest, SqliteLmCache
from lmcache.http import CachingTransport
from lmcache.testing import ScriptedLm

MASKS = ["uuid", "tmp", "timestamp"]
HITS = 300
TURNS = conversation("100 KB", 0)
Ask = Callable[[Conversation], tuple[int, str]]


def with_values(turns: Conversation, listed: int) -> tuple[Conversation, str]:
    """The first turn names a folder and a uuid, and each lists some files."""
    job = f"{uuid.uuid4()} in /tmp/tmp{random.getrandbits(32):08x}"
    line = f"\n-rw-r--r-- 1 ann ann 4096 Mar  9 10:{random.randrange(60):02} notes.txt"
    texts = [(job * (at == 0) + line * listed + each["content"]) for at, each in enumerate(turns)]
    cut = (text[: len(each["content"])] for text, each in zip(texts, turns, strict=True))
    return [each | {"content": text} for each, text in zip(turns, cut, strict=True)], job


def neutral(store: SqliteLmCache, masks: list[str], answer: str) -> Ask:
    lm = CachedLm(ScriptedLm([answer]), store, masks=masks)

    def ask(turns: Conversation) -> tuple[int, str]:
        request = LmRequest(model=MODEL, messages=turns)
        started = thread_time_ns()
        result = lm.complete_sync(request)
        return thread_time_ns() - started, result.value.text

    return ask


def http(store: SqliteLmCache, masks: list[str], answer: str) -> Ask:
    replies = [{"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]}]
    provider = httpx2.MockTransport(lambda _: httpx2.Response(200, json=replies.pop()))
    transport = CachingTransport(store, masks=masks, transport=provider)

    def ask(turns: Conversation) -> tuple[int, str]:
        body = {"model": MODEL, "messages": turns}
        request = httpx2.Request("POST", "http://127.0.0.1/v1/chat/completions", json=body)
        started = thread_time_ns()
        response = transport.handle_request(request)
        response.read()
        return thread_time_ns() - started, response.json()["choices"][0]["message"]["content"]

    return ask


def median_hit(way: Callable[..., Ask], masks: list[str], listed: int) -> int:
    turns, job = with_values(TURNS, listed)
    with tempfile.TemporaryDirectory() as folder:
        ask = way(SqliteLmCache(Path(folder) / "cache.sqlite"), masks, f"{job} {ANSWER}")
        ask(turns)
        times = []
        for _ in range(HITS):
            turns, job = with_values(TURNS, listed) if masks else (turns, job)
            took, text = ask(turns)
            assert text == f"{job} {ANSWER}"
            times.append(took)
    return round(statistics.median(times) / 1000)


if __name__ == "__main__":
    cases = {"no masks": ([], 1), "40 timestamps": (MASKS, 1), "1,600 timestamps": (MASKS, 40)}
    figures = {
        way.__name__: {name: median_hit(way, *case) for name, case in cases.items()}
        for way in (neutral, http)
    }
    print(json.dumps(figures, indent=2))
