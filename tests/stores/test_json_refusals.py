"""Windows refuses to rename, delete or open a file while another process has it open."""

import errno
import os
from types import SimpleNamespace

import pytest

from lmcache import CachedLm, JsonShardLmCache, LmCacheFailure
from tests.helpers import PATIENCE, ask, counting_lm, files_under


@pytest.fixture
def lm():
    lm = CachedLm(counting_lm(), JsonShardLmCache("shards"), on_error="raise")
    lm.complete_sync(ask())
    return lm


def refuse(monkeypatch, operation, times):
    """Returns the paths that were refused."""
    real, refused = getattr(os, operation), []

    def refusing(path, *rest, **options):
        if "shards" in str(path) and len(refused) < times:
            refused.append(path)
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return real(path, *rest, **options)

    monkeypatch.setattr(os, operation, refusing)
    return refused


@pytest.mark.parametrize("operation", ["replace", "unlink", "open"])
def test_a_refresh_outlasts_a_passing_refusal(lm, monkeypatch, operation):
    refused = refuse(monkeypatch, operation, times=3)
    lm.complete_sync(ask(), "refresh")
    assert len(refused) == 3 and len(files_under("shards")) == 1
    assert lm.complete_sync(ask(), "cache-only").value.text == "answer 2"


def test_a_hit_outlasts_a_passing_refusal(lm, monkeypatch):
    refused = refuse(monkeypatch, "open", times=3)
    assert lm.complete_sync(ask(), "cache-only").value.text == "answer 1"
    assert len(refused) == 3


def test_a_refusal_that_lasts_is_a_fault_after_a_second(lm, monkeypatch):
    pauses = []
    # Only this write's pauses: other threads sleep too, and the answer is tried again later.
    monkeypatch.setattr("lmcache.stores.json.files.time", SimpleNamespace(sleep=pauses.append))
    monkeypatch.setattr("lmcache.cache.engine.unwritten.RETRY_SECONDS", PATIENCE)
    refuse(monkeypatch, "replace", times=1000)
    with pytest.raises(LmCacheFailure, match="Access is denied"):
        lm.complete_sync(ask(), "refresh")
    assert sum(pauses) == pytest.approx(1) and len(files_under("shards")) == 1
