import gc
import tracemalloc
from decimal import Decimal
from pathlib import Path

import pytest

from lmcache import (
    CachedLm,
    Cost,
    InMemoryLmCache,
    JsonShardLmCache,
    LmResponse,
    Message,
    SqliteLmCache,
    manage,
    scope,
)
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, files_under
from tests.manage.helpers import DAY, aged, damage, make_newer, put


def cost(usd):
    return Cost(llm_calls=1, input_tokens=10, output_tokens=5, seconds=1.5, usd=usd)


async def test_stats_sum_by_provider_model_and_role(store):
    newest, oldest, *_ = await put(
        store,
        aged("a", 1, role="judge", cost=cost("0.1")),
        aged("b", 9, role="judge", cost=cost("0.2")),
        aged("c", 2, cost=cost(None)),
        aged("d", 3, provider="other", model="big", cost=cost("0.4")),
    )
    found = await manage.stats(store)
    assert [(g.provider, g.model, g.role, g.entries, g.paid.usd) for g in found.groups] == [
        ("other", "big", None, 1, Decimal("0.4")),
        ("scripted", "m", None, 1, None),
        ("scripted", "m", "judge", 2, Decimal("0.3")),
    ]
    total = found.total
    assert total.paid == Cost(llm_calls=4, input_tokens=40, output_tokens=20, seconds=6, usd="0.7")
    assert (total.entries, total.unpriced, total.expired) == (4, 1, 0)
    assert (total.oldest, total.newest) == (oldest.created_at, newest.created_at)
    assert total.bytes == sum(group.bytes for group in found.groups) > 0


async def test_savings_are_the_cost_of_each_hit_or_else_unknown(store):
    lm = CachedLm(counting_lm(usd="0.25"), store)
    with scope(role="solver"):
        for prompt in "aaab":
            await lm.complete(ask(prompt))
        await lm.complete(ask("a"), policy="read-only")
    (group,) = (await manage.stats(store)).groups
    if isinstance(store, InMemoryLmCache | SqliteLmCache):
        assert (group.hits, group.saved.usd, group.saved.output_tokens) == (2, Decimal("0.5"), 4)
    else:
        assert (group.hits, group.saved) == (None, None)


async def test_an_empty_store_has_no_groups(store):
    found = await manage.stats(store)
    assert (found.groups, found.total.entries, found.total.oldest) == ((), 0, None)


@pytest.mark.parametrize("kind", [JsonShardLmCache, SqliteLmCache])
async def test_the_size_is_that_on_disk_and_expired_entries_are_counted(kind, tmp_path):
    async with kind("store") as store:
        await put(store, aged("a" * 50_000), aged("b", 2, ttl=DAY))
    total = (await manage.stats(kind("store"))).total
    on_disk = files_under(tmp_path)
    assert total.bytes == sum(len(on_disk[name]) for name in on_disk if "store-" not in name)
    assert total.expired == 1


@pytest.mark.parametrize("logprobs", [0, 50])
async def test_the_size_in_memory_is_what_python_allocates(logprobs):
    def answer(request):
        extra = {"logprobs": [{"token": f"t{n}", "logprob": -n / 7} for n in range(logprobs)]}
        return LmResponse(assistant=Message.assistant(request.messages[0].text * 9), extra=extra)

    provider, store = ScriptedLm(answer, usd="0.01"), InMemoryLmCache()
    await CachedLm(provider, InMemoryLmCache()).complete(ask())  # Builds the validators.
    lm = CachedLm(provider, store)
    tracemalloc.start()
    for number in range(100):
        await lm.complete(ask(f"question {number}"))
    provider.requests.clear()
    gc.collect()
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (await manage.stats(store)).total.bytes == pytest.approx(allocated, rel=0.25)


async def test_verify_names_each_damaged_entry(store):
    _, bad, _ = await put(store, aged("a"), aged("b"), aged("c"))
    assert not (await manage.verify(store)).damaged
    damage(store, bad.key)
    seen = []
    found = await manage.verify(store, progress=lambda *counts: seen.append(counts))
    assert (found.entries, list(found.damaged), seen[-1]) == (3, [bad.key], (3, 3))


async def test_an_entry_of_a_newer_format_is_not_called_damaged():
    store = JsonShardLmCache("shards")
    (entry,) = await put(store, aged("a"))
    make_newer(store, entry)
    found = await manage.verify(store)
    assert (list(found.newer), found.damaged) == ([entry.key], {})
    assert (await manage.stats(store)).unreadable == 1


async def test_a_bad_page_is_found_and_the_other_entries_are_saved():
    file = Path("cache.sqlite")
    async with SqliteLmCache(file) as store:
        await put(store, *(aged(str(n), 0, f"<{n}>" + "x" * 2500) for n in range(20)))
    data = bytearray(file.read_bytes())
    page = data.index(b"<10>") // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    file.write_bytes(data)
    found = await manage.verify(SqliteLmCache(file))
    assert len(found.damaged) == 1 and "corrupt" in found.store_faults[0]
    for target in (InMemoryLmCache(), SqliteLmCache("saved.sqlite")):
        done = await manage.copy(SqliteLmCache(file), target)
        assert (done.written, done.faults.keys()) == (19, found.damaged.keys())
