"""The line to paste, which is offered only where it would have made the call hit."""

import tomllib
from datetime import UTC, datetime, timedelta

import pytest

from lmcache import CachedLm, CacheMissError, InMemoryLmCache, manage
from lmcache.cache.explain.suggestion import Suggestion
from lmcache.testing import ScriptedLm
from tests.helpers import ask, entry_for

OLD, NEW = "3f2b8c1e-9d4a-4e6f-8a7b-0c1d2e3f4a5b", "77aa01bc-1111-4222-8333-944455556666"


async def suggestion_for(old, new, answer="Yes"):
    store, now = InMemoryLmCache(), datetime.now(UTC)
    for age, prompt in ((2, old), (1, new)):
        entry = entry_for(ask(prompt), answer, created_at=now - timedelta(seconds=age))
        await store.put(entry.key, entry)
    return (await manage.why(store)).suggestion


@pytest.mark.parametrize(
    ("old", "new", "masks"),
    [
        (f"On 2026-03-09, run {OLD}", f"On 2026-03-09, run {NEW}", ["uuid"]),
        ("On 2026-03-09 in /tmp/a1", "On 2026-03-10 in /tmp/b2", ["tmp", "date"]),
        ("12 Mar  9 10:00 a.txt", "12 Mar  9 10:01 a.txt", ["timestamp"]),
        (
            "Each marker contains the code (ab12cd34).\n[BEGIN (ab12cd34)]",
            "Each marker contains the code (90817263).\n[BEGIN (90817263)]",
            ["re:contains the code [(]([0-9a-f]{8})[)]"],
        ),
        ('{"job": "k3J9x_2aQ"}', '{"job": "Zq1p77b0w"}', ["re:job.: .([A-Za-z0-9_-]{9})"]),
        ("1767225600 is the time", "1767225642 is the time", ["re:([0-9]{10}) is the time"]),
    ],
)
async def test_what_looks_arbitrary_gets_the_fewest_masks_that_hit(old, new, masks):
    suggestion = await suggestion_for(old, new)
    assert tomllib.loads("\n".join(suggestion.lines)) == {"masks": masks}
    assert not suggestion.caveat


@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [
        (f"Run {OLD} twice", f"Run {NEW} once", "Yes"),
        (f"{OLD} and {OLD}", f"{OLD} and {NEW}", "Yes"),
        (f"Run {OLD}", f"Run {NEW}", OLD.upper()),
        ("Is 123456 prime?", "Is 987653 prime?", "Yes"),
        ("Greet player12", "Greet hunter34", "Yes"),
        ("Spell decade", "Spell facade", "Yes"),
        ("Ship order a1b2c3d4", "Ship order a1b2c3d5", "Yes"),
    ],
)
async def test_nothing_is_offered_that_would_not_hit_or_does_not_look_arbitrary(old, new, answer):
    assert await suggestion_for(old, new, answer) is None


async def test_another_clones_root_is_offered_with_what_it_will_cost(tmp_path):
    suggestion = await suggestion_for("Read /home/ann/shop/a.py", f"Read {tmp_path}/a.py")
    assert suggestion.lines == ('masks = ["cwd"]',)
    assert "paid for once more" in str(suggestion)
    assert "answers hit" not in str(suggestion)


async def test_why_keeps_the_masks_of_the_settings_in_the_line(monkeypatch):
    monkeypatch.setenv("LMCACHE_MASKS", "date")
    assert (await suggestion_for(f"Run {OLD}", f"Run {NEW}")).masks == ("date", "uuid")


async def test_an_offline_miss_prints_the_line():
    lm = CachedLm(ScriptedLm(["Yes"]), InMemoryLmCache())
    await lm.complete(ask(f"Run {OLD}"))
    with pytest.raises(CacheMissError) as miss:
        await lm.complete(ask(f"Run {NEW}"), "cache-only")
    assert '  masks = ["uuid"]' in str(miss.value).splitlines()


@pytest.mark.parametrize("mask", [r"re:\((\w{8})\)", r"re:'\d+", 're:"é\x1b'])
def test_the_line_keeps_the_masks_in_force_and_is_toml(mask):
    suggestion = Suggestion(masks=("uuid",), ignore_fields=("user",)).after([mask], [])
    settings = tomllib.loads("\n".join(suggestion.lines))
    assert settings == {"masks": [mask, "uuid"], "ignore_fields": ["user"]}
