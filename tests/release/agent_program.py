"""A user's program with masks, a long conversation, many APIs and a record of its run.

The fixtures hold its answers from the second release on, under `agent/`.
"""

import uuid

import httpx2

from lmcache import LmProviderError, Message, Role, Runtime, scope
from lmcache.http import CachingTransport
from lmcache.providers import OpenAiLm
from tests.release.program import no_network

PAGES = [f"Page {page}: " + " ".join(map(str, range(page, page + 2500))) for page in range(6)]
EMBEDDINGS = "http://localhost:8000/v1/embeddings"


async def converse(answering=lambda adapter: adapter, **options):
    """What each call gave. The job's id is new each time, and an answer must have today's."""
    job, turns, seen = str(uuid.uuid4()), [], []
    roles = {"agent": Role(answering(OpenAiLm()), "m", repeats="distinct")}
    async with Runtime(roles, masks=["uuid"], **options) as run:
        for _ in range(2):
            with scope(label="start"):
                seen.append((await run["agent"].complete(f"Start job {job}.")).value.text)
        for page in PAGES:
            turns.append(Message.user(page))
            turns.append((await run["agent"].complete(turns)).value.assistant)
            seen.append(turns[-1].text)
        if "replay" in options or "name" in options:  # Only a run's record keeps a failure.
            try:
                await run["agent"].complete("Fail.")
            except LmProviderError as error:
                assert str(error) == "the model is down"
            else:
                raise AssertionError("the failure was answered")
    return [text.replace(job, "TODAY'S JOB") for text in seen]


def post(store, policy, requests, texts, upstream=no_network):
    """The reply to each `(url, body)` in hex, and a vector for each of `texts`."""
    transport = CachingTransport(store, policy, transport=httpx2.MockTransport(upstream))
    with httpx2.Client(transport=transport) as client:
        replies = [client.post(url, json=body).raise_for_status() for url, body in requests]
        embedded = client.post(EMBEDDINGS, json={"model": "m", "input": texts}).raise_for_status()
    vectors = [each["embedding"] for each in embedded.json()["data"]]
    return [reply.content.hex() for reply in replies], dict(zip(texts, vectors, strict=True))
