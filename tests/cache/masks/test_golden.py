"""Masked keys are the bytes that specs/masks.md describes, and never change."""

import json

import httpx2
import pytest

from lmcache import CachedLm, InMemoryLmCache, LmRequest
from lmcache.cache.keys.key import draft_for_json, finish_key
from lmcache.http import CachingTransport
from lmcache.testing import ScriptedLm
from tests.helpers import REPO

GOLDEN = json.loads((REPO / "specs/golden-masked-keys.json").read_bytes())


def key_of(case):
    store, masks = InMemoryLmCache(), case["masks"]
    if "url" not in case:
        lm = CachedLm(ScriptedLm([], fingerprint="f"), store, masks=masks)
        return lm.key_for(LmRequest(**case["request"]))
    transport = CachingTransport(store, "cache-only", masks=masks, ignore_fields=case["ignored"])
    request = httpx2.Request("POST", case["url"], json=case["request"])
    return transport.handle_request(request).headers["x-lmcache-key"]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_golden_masked_keys_never_change_and_are_as_the_spec_describes(case):
    if "url" in case:
        kind, document = "http", ["POST", case["url"], [], {}, case["masked"]]
    else:
        kind, document = "lm", ["f", case["masked"]]
    kind = f"masked {kind}" if case["masks"] else kind
    assert key_of(case) == finish_key(draft_for_json(kind, document, ""), 0) == case["key"]
