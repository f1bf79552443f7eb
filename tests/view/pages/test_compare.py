from lmcache import Role, Runtime, manage
from lmcache.testing import ScriptedLm
from tests.helpers import files_under
from tests.runs.records import said, write_run
from tests.view.helpers import links_of, viewing, words_of


async def written(name, calls):
    return (await manage.runs(await write_run(name, calls))).summary.id


async def test_one_picked_run_is_compared_with_the_last_before_it_of_its_name():
    first, other, last = [await written(name, [said("Hi")]) for name in ("a", "b", "a")]
    async with viewing() as client:
        for picked, pair in {(last,): (first, last), (last, other): (other, last)}.items():
            reply = await client.get("/compare", params={"run": picked})
            assert reply.url.path == "/secret/compare/{}/{}".format(*pair)
    assert "Nothing changed" in words_of(reply)


async def test_only_a_run_that_has_one_before_it_offers_to_be_compared():
    oldest, newest = [await written(name, [said("Hi")]) for name in ("a", "b")]
    async with viewing() as client:
        assert "the run before" not in words_of(await client.get(f"/runs/{oldest}"))
        assert "the run before" in words_of(await client.get(f"/runs/{newest}"))
        assert "Pick a second" in words_of(await client.get(f"/compare?run={oldest}"))


async def test_changed_answers_are_paged_and_calls_with_no_partner_are_listed():
    def judged(system):
        return [said(f"q{n}", system * 2000, system=system, label=f"q{n}") for n in range(20)]

    before = await written("before", [*judged("<"), said("Old", label="left")])
    after = await written("after", [*judged("'"), said("New", label="joined")])
    async with viewing() as client:
        first, second, added, dropped = [
            await client.get(f"/compare/{before}/{after}?{query}")
            for query in ("", "page=2", "show=added", "show=dropped")
        ]
    pairs = [link for page in (first, second) for link in links_of(page) if link.count("/") == 6]
    assert pairs == [f"/compare/{before}/{after}/calls/{n}/{n}" for n in range(1, 21)]
    assert len(first.content) < 10**6
    assert "Call 21 joined" in words_of(added) and "Call 21 left" in words_of(dropped)


async def test_runs_on_any_store_show_the_answers_that_they_got_and_nothing_is_written(location):
    for answer, policy in (("first answer", "read-write"), ("second answer", "refresh")):
        roles = {"solver": Role(ScriptedLm([answer]), "m", policy=policy)}
        async with Runtime(roles, store=location) as run:
            await run["solver"].complete("Hello")
    after, before = (run.id for run in (await manage.runs()).runs)
    files = files_under(".")
    async with viewing() as client:
        for path, says in {
            f"/runs/{before}": "Hello first answer",
            f"/runs/{before}/calls/1": "Hello answer first answer",
            f"/entries?run={before}": "Hello second answer",
            f"/compare/{before}/{after}": "the same request, asked anew (policy refresh)",
            f"/compare/{before}/{after}/calls/1/1": "first answer After",
        }.items():
            assert says in words_of(await client.get(path)), path
    assert files_under(".") == files
