import random

from lmcache import SamplingOptions, SqliteLmCache, manage
from lmcache.manage import comparing
from tests.runs.records import said, write_run


async def compare(before, after, **options):
    await write_run("before", before)
    await write_run("after", after)
    return await manage.diff("before", "after", **options)


def counts(found):
    named = {
        "same": found.same,
        "another": found.another_answer,
        "asked": found.asked_otherwise,
        "added": len(found.added),
        "dropped": len(found.dropped),
        "uncompared": found.uncompared,
    }
    return {name: count for name, count in named.items() if count}


def shuffled(calls):
    return random.Random(0).sample(calls, len(calls))


def judged(system, wrong, labels=True, template="Is {} right?", count=30):
    return [
        call
        for n in range(count)
        for label in [f"p{n}" if labels else None]
        for call in (
            said(f"What is {n} + {n}?", str(2 * n), role="solver", label=label),
            said(
                template.format(f"{n} + {n} = {2 * n}"),
                f'{{"why": "{n} by the rule {system} and more", "ok": {int(n not in wrong)}}}',
                system=system,
                role="judge",
                label=label,
            ),
        )
    ]


async def test_a_changed_system_prompt_is_one_cause_and_its_verdicts_are_listed_by_label():
    found = await compare(judged("Grade.", ()), shuffled(judged("Grade hard.", (2, 10))))
    assert counts(found) == {"same": 30, "asked": 30}
    (cause,) = found.causes
    assert str(cause) == "30 judge calls: `system` differs"
    assert (cause.example.before, cause.example.after) == ('"Grade."', '"Grade hard."')
    verdicts = [(p.label, *map(str, p.verdicts)) for p in found.changed_answers if p.verdicts]
    assert verdicts == [("p2", "ok: 1 -> 0"), ("p10", "ok: 1 -> 0")]


async def test_calls_with_no_label_pair_by_nearest_request_whatever_their_order():
    after = judged("Grade.", (7,), labels=False, template="Now, is {} right?")
    found = await compare(judged("Grade.", (), labels=False), shuffled(after))
    assert counts(found) == {"same": 30, "asked": 30}
    assert [str(each) for each in found.causes] == ["30 judge calls: the prompt differs"]
    (changed,) = found.changed_answers
    assert all('"7 by' in text for text in changed.texts)


async def test_calls_about_other_things_are_added_and_dropped():
    before = [said("Name a colour."), said("Is 2 prime?", label="two"), said("Kept.", label="a")]
    after = [said("What is 2 + 2?"), said("Is 3 prime?", label="three"), said("Kept.", label="b")]
    assert counts(await compare(before, after)) == {"same": 1, "added": 2, "dropped": 2}


async def test_a_label_pairs_calls_before_a_key_does():
    before = [said("One.", "1", label="a"), said("Two.", "2", label="b")]
    after = [said("Two.", "2", label="a"), said("One.", "1", label="b")]
    found = await compare(before, after)
    assert counts(found) == {"asked": 2}
    assert [pair.texts for pair in found.changed_answers] == [("1", "2"), ("2", "1")]


async def test_the_same_request_with_a_new_answer_got_another_answer():
    found = await compare([said("A?", "1"), said("B?", "2")], [said("A?", "3"), said("B?", "2")])
    assert counts(found) == {"same": 1, "another": 1} and not found.causes


async def test_a_knock_on_change_comes_after_its_cause_and_says_so():
    def calls(temperature):
        warm = SamplingOptions(temperature=temperature)
        return [
            said("Solve.", f"x = {temperature}", role="solver", label="p", sampling=warm),
            said(f"Is x = {temperature}?", role="judge", label="p"),
        ]

    found = await compare(calls(0.5), calls(0.7))
    assert [str(each) for each in found.causes] == [
        "1 solver call: `sampling.temperature` differs",
        "1 judge call: the prompt differs, after solver answered differently",
    ]


async def test_what_could_not_be_read_is_said_and_not_guessed(monkeypatch):
    monkeypatch.setattr(comparing, "MOST_READ", 10)
    found = await compare(judged("A.", (), labels=False), judged("B.", (), labels=False))
    assert counts(found) == {"same": 30, "asked": 10, "uncompared": 20} and not found.is_complete
    whole = await manage.diff("before", "after", read_all=True)
    assert counts(whole) == {"same": 30, "asked": 30} and whole.is_complete

    await compare(judged("A.", (), count=3), judged("B.", (), count=3))
    async with SqliteLmCache.open_workspace() as store:
        await manage.clear(store)
    (cause,) = (await manage.diff("before", "after")).causes
    assert str(cause) == "3 judge calls: the requests are no longer stored"


async def test_labelled_calls_that_were_not_read_are_counted_and_said_to_be(monkeypatch):
    monkeypatch.setattr(comparing, "MOST_READ", 10)
    found = await compare(judged("A.", ()), judged("B.", ()))
    assert counts(found) == {"same": 30, "asked": 30}
    assert [str(each) for each in found.causes] == [
        "30 judge calls: `system` differs (in all 10 that were read)"
    ]


async def test_a_last_line_is_a_verdict_only_if_it_looks_like_one():
    ends = {"a": ("GRADE: C", "GRADE: I"), "b": ("7", "8"), "c": ("We know that", "First, we")}
    sides = [
        [said(f"{k}{n}", f"Why {n}.\n{v[n]}", label=k) for k, v in ends.items()] for n in (0, 1)
    ]
    verdicts = [[*map(str, pair.verdicts)] for pair in (await compare(*sides)).changed_answers]
    assert verdicts == [['last line: "GRADE: C" -> "GRADE: I"'], ['last line: "7" -> "8"'], []]
