from datetime import timedelta

import pytest

from lmcache import CachedLm, Message, SqliteLmCache, ToolCall, manage, open_store
from tests.helpers import DictStore, ask, counting_lm, entry_for, files_under
from tests.manage.helpers import DAY, aged, damage, prompts_in, put


async def test_entries_are_listed_from_the_newest_and_filters_narrow_them(store):
    await put(
        store,
        aged("c", 3, role="judge"),
        aged("a", 1, provider="other"),
        aged("d", 4, model="big", role="judge"),
        aged("b", 2, model="big"),
    )
    for filters, expected in [
        ({}, "abcd"),
        ({"limit": 2}, "ab"),
        ({"limit": 0}, ""),
        ({"provider": "other"}, "a"),
        ({"model": "big"}, "bd"),
        ({"model": "bi%"}, ""),
        ({"role": "judge"}, "cd"),
        ({"role": "' OR 1 --\ud800"}, ""),
        ({"role": "judge", "model": "big"}, "d"),
        ({"older_than": 2.5 * DAY}, "cd"),
        ({"newer_than": 2.5 * DAY}, "ab"),
        ({"older_than": 1.5 * DAY, "newer_than": 3.5 * DAY, "limit": 1}, "b"),
    ]:
        assert await prompts_in(store, **filters) == list(expected), filters


async def test_entries_made_at_one_instant_are_each_listed_once_across_pages():
    store, made = SqliteLmCache("cache.sqlite"), aged("").created_at
    await put(store, *(entry_for(ask(str(number)), created_at=made) for number in range(120)))
    assert sorted(map(int, await prompts_in(store))) == list(range(120))


async def test_text_is_sought_as_text_in_either_case(store):
    texts = [
        "100% Sure",
        "snake_case",
        'a "b" \\ c',
        "ÉTÉ [x]*",
        "two\nlines",
        "漢字",
        "\ud800 half",
    ]
    await put(store, *map(aged, texts), aged("100 x sure snakeXcase"), aged("q", 0, "The Answer"))
    sought = ["0% sure", "E_C", '"b" \\', "été [X]*", "o\nl", "字", "\ud800"]
    for text, part in zip(texts, sought, strict=True):
        assert await prompts_in(store, text=part) == [text]
    assert await prompts_in(store, text="the answer") == ["q"]
    assert await prompts_in(store, text="scripted") == []  # Stored, but not said.


async def test_text_is_found_in_earlier_messages_and_tool_calls(store):
    call = ToolCall(id="1", name="weather", arguments={"city": "Oslo"})
    turns = [Message.system("Be terse."), Message.assistant(call), Message.user("last")]
    await put(store, entry_for(ask(messages=turns)), aged("other"))
    for text in ("terse", "oslo", 'weather({"city"'):
        assert await prompts_in(store, text=text) == ["last"]


async def test_a_damaged_entry_does_not_stop_a_listing(store):
    _, bad = await put(store, aged("good", 1), aged("bad"))
    damage(store, bad.key)
    assert await prompts_in(store) == ["good"]


async def test_a_unique_prefix_is_enough_and_any_other_is_refused(store):
    one, _ = await put(store, aged("a", key="ab1" + "0" * 61), aged("b", key="ab2" + "0" * 61))
    for key in ("ab1", " AB1 ", one.key):
        assert await manage.read_entry(store, key) == one
    for key, complaint in [
        ("ab", "ab is ambiguous: it starts ab100000, ab200000"),
        ("ab3", "no key starts with ab3"),
        ("", "not a key"),
        ("a*", "not a key"),
        ("../ab1", "not a key"),
        (one.key + "0", "not a key"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            await manage.read_entry(store, key)


async def test_why_compares_the_newest_with_the_nearest_earlier_request(store):
    first, _, last = await put(
        store, aged("Grade this essay.", 3), aged("Name a fruit.", 2), aged("Grade this essay. ", 1)
    )
    found = await manage.why(store)
    assert (found.entry, found.nearest) == (last, first)
    assert found.differences == (
        manage.Difference(
            "messages[0].content", '"Grade this essay."', '"Grade this essay. "', "whitespace only"
        ),
    )
    assert (await manage.why(store, first.key[:10])).nearest is None


async def test_why_says_when_only_the_endpoint_namespace_or_sample_differs(store):
    await put(store, aged("same", 9))
    for path, entry in {
        "endpoint": aged("same", key="1" * 64, fingerprint="elsewhere"),
        "namespace": aged("same", key="2" * 64, namespace="tenant"),
        "sample": entry_for(ask("same", sample=3)),
    }.items():
        await put(store, entry)
        assert [each.path for each in (await manage.why(store)).differences] == [path]
        await store.delete(entry.key)


async def test_why_with_nothing_to_compare_is_a_clear_error(store):
    with pytest.raises(ValueError, match="no entries"):
        await manage.why(store)
    await put(store, entry_for(ask()).model_copy(update={"request": None}))
    with pytest.raises(ValueError, match="stored without its request"):
        await manage.why(store)


@pytest.mark.parametrize("name", ["cache.sqlite", "shards"])
async def test_looking_changes_and_creates_no_file(name, tmp_path):
    async def look():
        async with open_store(name) as store:
            await manage.stats(store)
            await manage.verify(store)
            await manage.prune(store, keep_last=0, dry_run=True)
            if await prompts_in(store):
                await manage.why(store)

    await look()
    assert list(tmp_path.iterdir()) == []
    async with open_store(name) as store:
        await CachedLm(counting_lm(), store).samples(ask(), 2)
    before = files_under(tmp_path)
    await look()
    assert files_under(tmp_path) == before


async def test_bad_arguments_name_the_cause(store):
    for filters in ({"older_than": 7}, {"newer_than": timedelta(-1)}, {"limit": -1}):
        with pytest.raises(ValueError, match=f"{next(iter(filters))} is"):
            await prompts_in(store, **filters)
    for other in (DictStore(), "cache.sqlite"):
        with pytest.raises(TypeError, match="cannot be managed"):
            await manage.stats(other)
