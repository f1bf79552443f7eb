from lmcache import SqliteLmCache, open_store
from lmcache.cache.backend import catalog_of
from tests.manage.helpers import aged, damage, put
from tests.view.helpers import keys_listed, viewing, words_of


async def test_any_store_is_searched_by_text_model_and_role(location):
    store = open_store(location)
    tea, judged, other = await put(
        store,
        aged(f"{'Long ago. ' * 100}Is there TEA?", 3),
        aged("Grade it.", 2, "No tea.", role="judge"),
        aged("Coffee?", 1, model="other"),
    )
    async with viewing(store) as client:
        for query, found in {
            "": [other, judged, tea],
            "text=tea": [judged, tea],
            "text=tea&role=judge": [judged],
            "model=other": [other],
            "text=%25": [],
        }.items():
            assert keys_listed(await client.get(f"/entries?{query}")) == [e.key for e in found]
        assert "Is there TEA?" in words_of(await client.get("/entries?text=tea"))


async def test_pages_hold_each_entry_once_whether_they_are_turned_or_gone_to():
    store, entries = SqliteLmCache("cache.sqlite"), [aged(f"n {n}", n) for n in range(120)]
    await catalog_of(store).restore(entries, replace=True)
    keys = [entry.key for entry in entries]
    async with viewing(store) as client:
        for text in ("", "n"):
            for page in (1, 2, 3, 2, 4):
                reply = await client.get("/entries", params={"text": text, "page": page})
                assert keys_listed(reply) == keys[page * 50 - 50 : page * 50]
                assert ("Next" in words_of(reply)) == (page < 3)


async def test_a_damaged_entry_says_so_in_its_place():
    store = SqliteLmCache("cache.sqlite")
    entries = await put(store, aged("new", 1), aged("bad", 2), aged("old", 3))
    damage(store, entries[1].key)
    async with viewing(store) as client:
        listed, page = await client.get("/entries"), await client.get(f"/entries/{entries[1].key}")
    assert keys_listed(listed) == [entry.key for entry in entries]
    assert "is damaged" in words_of(listed) and "is damaged" in words_of(page)


async def test_an_empty_store_says_how_to_make_a_first_run_and_is_not_made(tmp_path):
    async with viewing() as client:
        for path in ("/", "/entries"):
            assert "lmcache run --name baseline -- python" in words_of(await client.get(path))
    assert list(tmp_path.iterdir()) == []
