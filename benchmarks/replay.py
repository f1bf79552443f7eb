"""A streamed agent of 200 turns, replayed by `capture` and by vcrpy: `replay.py` prints JSON.

The agent uses the openai SDK, and each answer is 1 KB in 50 events. A time runs from opening the
recording to the last answer. `sdk_alone` is the same agent over a transport that does nothing.
vcrpy matches on the method, the URL and the body. The upstream's calls are counted.
"""

import json
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path
from time import perf_counter

import httpx2
import vcr
from openai import OpenAI
from workload import ANSWER, MODEL, prose

from lmcache.http import capture

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.loopback import Loopback, Reply

TURNS, EVENTS, AT_ONCE = 200, 50, 100
Recorder = Callable[[bool], AbstractContextManager[object]]


def event(text: str | None, finish: str | None = None) -> dict[str, object]:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return {"id": "1", "object": "chat.completion.chunk", "model": MODEL, "choices": [choice]}


_STEP = len(ANSWER) // EVENTS
_DELTAS = [event(ANSWER[at : at + _STEP]) for at in range(0, len(ANSWER), _STEP)]
STREAM = Reply.sse(*_DELTAS, event(None, "stop"), "[DONE]")


def with_lmcache(is_replay: bool) -> AbstractContextManager[object]:
    return capture("kept/cache.sqlite", "cache-only" if is_replay else "read-write")


def with_vcrpy(is_replay: bool) -> AbstractContextManager[object]:
    mode = "none" if is_replay else "once"
    return vcr.use_cassette("kept/agent.yaml", record_mode=mode, match_on=["method", "uri", "body"])


def answer(sdk: OpenAI, messages: list[dict[str, str]]) -> str:
    events = sdk.chat.completions.create(model=MODEL, messages=messages, stream=True, temperature=0)
    return "".join(each.choices[0].delta.content or "" for each in events)


def agent_seconds(around: AbstractContextManager[object], sdk: OpenAI) -> float:
    started, messages = perf_counter(), []
    with around:
        for turn in range(TURNS):
            messages.append({"role": "user", "content": prose(turn, 1000)})
            messages.append({"role": "assistant", "content": answer(sdk, messages)})
            assert messages[-1]["content"] == ANSWER
    return round(perf_counter() - started, 2)


def paid_for_identical_calls(recorder: Recorder) -> int:
    release = threading.Event()
    held = Reply(STREAM.body, headers=STREAM.headers, hold=release)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Loopback(default=held) as upstream:
        sdk = OpenAI(base_url=upstream.url, api_key="unused")
        threading.Timer(3, release.set).start()
        with recorder(False), ThreadPoolExecutor(AT_ONCE) as threads:
            turns = [{"role": "user", "content": "Hi"}]
            wait([threads.submit(answer, sdk, turns) for _ in range(AT_ONCE)])
        return len(upstream.requests)


def measure(recorder: Recorder) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Loopback(default=STREAM) as server:
        sdk = OpenAI(base_url=server.url, api_key="unused")
        agent_seconds(recorder(False), sdk)
        seconds = agent_seconds(recorder(True), sdk)
        assert len(server.requests) == TURNS, f"{len(server.requests)} upstream calls"
        size = sum(path.stat().st_size for path in Path("kept").iterdir())
    paid = paid_for_identical_calls(recorder)
    return {"seconds": seconds, "megabytes": round(size / 1e6, 1), "paid_of_100_at_once": paid}


def sdk_alone() -> float:
    body = b"".join(STREAM.body)
    at_once = httpx2.MockTransport(
        lambda request: httpx2.Response(200, headers=STREAM.headers, content=body)
    )
    client = httpx2.Client(transport=at_once)
    sdk = OpenAI(base_url="http://127.0.0.1", api_key="unused", http_client=client)
    return agent_seconds(nullcontext(), sdk)


if __name__ == "__main__":
    ours, theirs = measure(with_lmcache), measure(with_vcrpy)
    print(json.dumps({"lmcache": ours, "vcrpy": theirs, "sdk_alone": sdk_alone()}))
