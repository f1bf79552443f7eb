"""A streamed agent of 200 turns, replayed by `capture` and by vcrpy: `replay.py` prints JSON.

The agent uses the openai SDK, and each answer is 1 KB in 50 events. A time runs from opening the
recording to the last answer. `sdk_alone` is the same agent over a transport that does nothing.
vcrpy matches on the method, the URL and the body. The upstream's calls are counted. Then each is
tried on what else a rerun meets, and is told in its own way that a uuid is arbitrary.
"""

import json
import re
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import httpx2
import vcr
from openai import APITimeoutError, OpenAI
from workload import ANSWER, MODEL, prose

from lmcache.http import capture

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.loopback import Loopback, Reply, Request, Script

TURNS, EVENTS, AT_ONCE = 200, 50, 100
Recorder = Callable[..., AbstractContextManager[object]]
UUID = rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def event(text: str | None, finish: str | None = None) -> dict[str, object]:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return {"id": "1", "object": "chat.completion.chunk", "model": MODEL, "choices": [choice]}


_STEP = len(ANSWER) // EVENTS
_DELTAS = [event(ANSWER[at : at + _STEP]) for at in range(0, len(ANSWER), _STEP)]
STREAM = Reply.sse(*_DELTAS, event(None, "stop"), "[DONE]")


def with_lmcache(is_replay: bool, masks: bool = False) -> AbstractContextManager[object]:
    policy = "cache-only" if is_replay else "read-write"
    return capture("kept/cache.sqlite", policy, masks=["uuid"] if masks else [])


def with_vcrpy(is_replay: bool, masks: bool = False) -> AbstractContextManager[object]:
    def without_uuids(request: Any) -> Any:
        request.body = re.sub(UUID, b"UUID", request.body)
        return request

    return vcr.use_cassette(
        "kept/agent.yaml",
        record_mode="none" if is_replay else "new_episodes" if Path("kept").exists() else "once",
        match_on=["method", "uri", "body"],
        before_record_request=without_uuids if masks else None,
    )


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


@contextmanager
def trial(reply: Script) -> Iterator[tuple[Loopback, OpenAI]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Loopback(default=reply) as server,
    ):
        yield server, OpenAI(base_url=server.url, api_key="unused", max_retries=0)


def says(text: str, **options: Any) -> Reply:
    choice = {"index": 0, "message": {"content": text}, "finish_reason": "stop"}
    return Reply.json({"choices": [choice]}, **options)


def ask(sdk: OpenAI, prompt: str, **options: Any) -> str | None:
    turns = [{"role": "user", "content": prompt}]
    reply = sdk.chat.completions.create(model=MODEL, messages=turns, temperature=0, **options)
    return reply.choices[0].message.content


def after(seconds: float) -> threading.Event:
    threading.Timer(seconds, (passed := threading.Event()).set).start()
    return passed


def paid_for_identical_calls(recorder: Recorder) -> int:
    with trial(says("Hi", hold=after(3))) as (upstream, sdk):
        with recorder(False), ThreadPoolExecutor(AT_ONCE) as threads:
            wait([threads.submit(ask, sdk, "Hi") for _ in range(AT_ONCE)])
        return len(upstream.requests)


def paid_for_a_timeout_and_its_rerun(recorder: Recorder) -> int:
    with trial(lambda request: says("Hi", hold=after(1))) as (upstream, sdk):
        with recorder(False), suppress(APITimeoutError):
            ask(sdk, "Hi", timeout=0.5)
        with recorder(False):
            ask(sdk, "Hi")
        return len(upstream.requests)


def paid_for_10_texts_before_1000_known(recorder: Recorder) -> int:
    def vectors(request: Request) -> Reply:
        data = [{"index": n, "embedding": [0.5]} for n in range(len(request.json["input"]))]
        return Reply.json({"data": data, "usage": {"prompt_tokens": len(data)}})

    with trial(vectors) as (upstream, sdk):
        for first in (10, 0):
            with recorder(False):
                texts = [f"text {n}" for n in range(first, 1010)]
                sdk.embeddings.create(model=MODEL, input=texts, encoding_format="float")
        return len(upstream.requests[-1].json["input"])


def replay_names_todays_uuid(recorder: Recorder) -> bool:
    with trial(lambda request: says(request.json["messages"][0]["content"])) as (_, sdk):
        for is_replay in (False, True):
            with recorder(is_replay, masks=True):
                said = ask(sdk, prompt := f"Work on {uuid.uuid4()}.")
        return said == prompt


def measure(recorder: Recorder) -> dict[str, float]:
    with trial(STREAM) as (upstream, sdk):
        agent_seconds(recorder(False), sdk)
        seconds = agent_seconds(recorder(True), sdk)
        assert len(upstream.requests) == TURNS, f"{len(upstream.requests)} upstream calls"
        size = sum(path.stat().st_size for path in Path("kept").iterdir())
    abilities = (
        paid_for_identical_calls,
        paid_for_a_timeout_and_its_rerun,
        paid_for_10_texts_before_1000_known,
        replay_names_todays_uuid,
    )
    tried = {each.__name__: each(recorder) for each in abilities}
    return {"seconds": seconds, "megabytes": round(size / 1e6, 1), **tried}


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
