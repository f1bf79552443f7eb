"""A provider of embeddings whose every vector can be told from its input."""

import base64
import json
import random
import struct
import zlib

from tests.http.helpers import EMBEDDINGS
from tests.loopback import Reply


def vector_of(given, dimensions=3):
    return [float(zlib.crc32(json.dumps([given, at]).encode()) % 2**20) for at in range(dimensions)]


def tokens_of(given):
    return len(given.encode(errors="replace") if isinstance(given, str) else given)


def inputs_of(body):
    given = body["input"]
    return [given] if isinstance(given, str) or isinstance(given[0], int) else given


def embedded(body):
    """OpenAI's reply to `body`."""
    data = []
    for index, given in enumerate(inputs_of(body)):
        vector = vector_of(given, body.get("dimensions", 3))
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(map(tokens_of, inputs_of(body)))
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": body["model"], "usage": usage}


def embeds(change=None, **options):
    """A script for `Loopback`. `change` may spoil each reply."""

    def answer(request):
        reply = embedded(request.json)
        if change:
            change(reply)
        return Reply.json(reply, **options)

    return answer


def batch(inputs, **fields):
    return {"model": "text-embedding-3-small", "input": inputs, **fields}


def embed(client, inputs, headers=None, **fields):
    return client.post(EMBEDDINGS, json=batch(inputs, **fields), headers=headers)


def is_right(response, inputs, **fields):
    """Whether it is, byte for byte, what the provider would have answered."""
    return response.content == json.dumps(embedded(batch(inputs, **fields))).encode()


def overlapping(seed, count):
    """Batches of a few dozen texts, in any order and with duplicates."""
    dice = random.Random(seed)
    texts = [f"text {number}" for number in range(40)]
    return [dice.choices(texts, k=dice.randint(1, 12)) for _ in range(count)]


def sent(server):
    return [inputs_of(request.json) for request in server.requests]
