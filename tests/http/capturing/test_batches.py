"""A smaller batch than the one that a client made goes out through that client's own connection."""

import json

import pytest

from lmcache.http import capture
from tests.http.capturing.clients import LIBRARIES, post
from tests.http.embedding import batch, embedded, embeds, sent
from tests.http.helpers import EMBEDDINGS


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_library_sends_only_the_missing_inputs(server, library):
    server.default = embeds()
    with capture("memory:"):
        for inputs in (["a", "b"], ["c", "b", "a", "c"]):
            body = batch(inputs)
            status, reply = post(library, server.url + EMBEDDINGS, json.dumps(body).encode())
            assert (status, json.loads(reply)) == (200, embedded(body))
    assert sent(server) == [["a", "b"], ["c"]]
