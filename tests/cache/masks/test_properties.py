"""Seeded properties: renamed values hit and rename the answer, and nothing else hits."""

import json
import uuid
from datetime import date
from itertools import pairwise
from random import Random

import pytest

from lmcache import CachedLm, InMemoryLmCache, Message, ToolCall
from lmcache.testing import ScriptedLm
from tests.cache.masks.speakers import SPEAKERS, client_with
from tests.helpers import ask
from tests.http.helpers import status

MASKS = ["uuid", "tmp", "date", "timestamp", r"re:code \((\w{8})\)"]
LITERALS = ["a", "b", "é字😀", '"', "\\", "\n", "{}", "", "<uuid>", "<tmp 1>", "\0", "\0\0"]
LITERALS += ["\x004:uuid0;", "\x003:tmp2;", "\x009:timestamp6;"]  # As keys spell placeholders.
KINDS = [
    lambda random: str(uuid.UUID(int=random.getrandbits(128))),
    lambda random: "/tmp/w" + "".join(random.choices("abcxyz019_", k=random.randint(6, 12))),
    lambda random: str(date.fromordinal(random.randrange(730_500, 740_000))),
    lambda random: f"Jun {random.randint(1, 28):2} {random.randrange(24):02}:30",
    lambda random: f"k{random.getrandbits(28):07x}",
]
SLOTS = range(2 * len(KINDS))
TIMESTAMPS = (6, 7)


def renaming(random):
    """Two values of each kind, as recorded and as they are today. They may swap, or stay."""
    pools = [sorted({kind(random) for _ in range(5)})[:3] for kind in KINDS]
    return [[value for pool in pools for value in random.sample(pool, 2)] for _ in range(2)]


def template(random):
    return random.choices([*SLOTS, *LITERALS], k=random.randrange(10))


def filled(template, values):
    return " ".join(values[each] if isinstance(each, int) else each for each in template)


def prompt_of(template, values):
    codes = f"code ({values[-2]}) code ({values[-1]})"
    return f"{' '.join(values)} {codes} | {filled(template, values)}"


def cut(text, random):
    share = random.choice([0.05, 0.3, 1])
    edges = [0, *(at for at in range(1, len(text)) if random.random() < share), len(text)]
    return [text[start:end] for start, end in pairwise(edges)]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", SPEAKERS)
def test_renamed_values_hit_and_rename_the_answer_however_it_was_cut(name, streams):
    speaker, random = SPEAKERS[name], Random(f"{name}{streams}")
    for _ in range(6):
        old, new = renaming(random)
        asked, said = template(random), ["Done:", *template(random), 0, 2]

        def answer(values, said=said):
            return filled(said, values), {"note": filled(said, values), values[2]: [values[8]]}

        text, arguments = answer(old)
        reply = speaker.reply(cut(text, random), cut(json.dumps(arguments), random), streams)
        requests = [speaker.request(prompt_of(asked, each), streams) for each in (old, new)]
        with client_with(reply, masks=MASKS) as client:
            miss, hit = (client.post(path, json=body) for path, body in requests)
        assert (status(miss), status(hit), client.sent) == ("miss", "hit", [requests[0][1]])
        text, arguments = answer(new)
        assert speaker.said(hit) == (text, [arguments] * speaker.has_tools)
        assert not any(value.encode() in hit.content for value in set(old) - set(new))


async def test_renamed_values_hit_and_rename_a_neutral_answer():
    random = Random(1)
    for _ in range(60):
        old, new = renaming(random)
        asked, said = template(random), ["Done:", *template(random)]
        recorded, expected = (
            Message.assistant(text, ToolCall(id="c", name="f", arguments={"note": text}))
            for text in (filled(said, old), filled(said, new))
        )
        lm = CachedLm(ScriptedLm([recorded]), InMemoryLmCache(), masks=MASKS)
        await lm.complete(ask(prompt_of(asked, old)))
        events = [event async for event in lm.stream(ask(prompt_of(asked, new)))]
        assert events[-1].metered.value.assistant == expected
        assert "".join(event.text for event in events) == expected.text


def test_any_other_change_misses_and_no_text_passes_for_a_placeholder():
    lm, random = CachedLm(ScriptedLm([]), InMemoryLmCache(), masks=MASKS), Random(2)
    names = [f"[{'time' if slot in TIMESTAMPS else slot}]" for slot in SLOTS]
    outcomes = set()
    for _ in range(12):
        old, new = renaming(random)
        start, end = template(random), template(random)
        shapes = {}  # By key.
        for middle in [*SLOTS, *LITERALS]:
            whole = [*start, middle, *end]
            for values in (old, new):
                key = lm.key_for(ask(prompt_of(whole, values)))
                shapes.setdefault(key, set()).add(filled(whole, names))
        assert all(len(each) == 1 for each in shapes.values())
        outcomes.add(len(shapes))
    assert outcomes == {len(SLOTS) + len(LITERALS) - 1}  # Only the two timestamps share a key.
