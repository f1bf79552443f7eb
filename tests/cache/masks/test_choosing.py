"""The ways to choose masks. A wrong one is an error before any call is made."""

from pathlib import Path

import pytest

from lmcache import CachedLm, InMemoryLmCache, Role, Runtime
from lmcache.cache.settings import load_settings
from lmcache.http import CachingTransport, capture
from tests.cache.masks.test_calls import A, B, echoing, said
from tests.helpers import counting_lm

WAYS_IN = {
    "CachedLm": lambda **given: CachedLm(counting_lm(), InMemoryLmCache(), **given),
    "Runtime": lambda **given: Runtime({"r": Role(counting_lm(), "m")}, store="memory:", **given),
    "transport": lambda **given: CachingTransport("memory:", **given),
    "capture": lambda **given: capture("memory:", **given).__enter__(),
}


@pytest.mark.parametrize("make", WAYS_IN.values(), ids=WAYS_IN)
def test_a_wrong_mask_is_an_error_at_once_and_names_its_source(make, monkeypatch):
    with pytest.raises(ValueError, match=r"^unknown mask 'uid'; use uuid"):
        make(masks=["uid"])
    Path("lmcache.toml").write_text('ignore_fields = ["a..b"]')
    with pytest.raises(
        ValueError, match=r"ignore_fields in .*lmcache.toml: 'a..b' is not the path"
    ):
        make()
    Path("lmcache.toml").unlink()
    monkeypatch.setenv("LMCACHE_MASKS", "re:a*")
    with pytest.raises(ValueError, match=r"LMCACHE_MASKS: the mask 're:a\*' matches the empty"):
        make()


async def test_the_settings_hold_unless_an_argument_is_given():
    Path("pyproject.toml").write_text('[tool.lmcache]\nmasks = ["uuid"]')
    for given, number in (({}, 1), ({"masks": []}, 2)):
        lm = CachedLm(echoing(), InMemoryLmCache(), **given)
        assert [await said(lm, each) for each in (A, B)][1] == f"{number}: {B}"


def test_a_runtime_inside_a_capture_has_its_masks():
    with capture("memory:", masks=["uuid"]), Runtime({"r": Role(echoing(), "m")}) as run:
        assert [run["r"].complete_sync(each).value.text for each in (A, B)][1] == f"1: {B}"


@pytest.mark.parametrize("text", ["uuid, tmp,re:x{1,3}", '["uuid", "tmp", "re:x{1,3}"]'])
def test_a_variable_lists_masks_with_commas_or_as_json(text, monkeypatch):
    monkeypatch.setenv("LMCACHE_MASKS", text)
    assert load_settings().masks.names == ("uuid", "tmp", "re:x{1,3}")
