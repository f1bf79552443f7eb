import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmcache.view.words import marked, marked_if_alike


def shown(sides):
    forms = {"same": "{}", "changed": "[{}]", "gap": "…"}
    return tuple("".join(forms[kind].format(text) for kind, text in side) for side in sides)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Is it right?", "Is it right[ and whole]?"),
        ("The [cat] sat on a [mat] today.", "The [dog] sat on a [rug] today."),
        ("Grade it.", "Grade it.[ ]"),
        ('{"correct": [true]}', '{"correct": [false]}'),
        ("答案是[四]。", "答案是[五]。"),
        ("", "[new]"),
    ],
)
def test_only_the_words_that_differ_are_marked(before, after):
    texts = (text.replace("[", "").replace("]", "") for text in (before, after))
    assert shown(marked(*texts, context=100, most=1000)) == (before, after)


@given(st.text("ab .\n", max_size=40), st.text("ab .\n", max_size=40))
def test_marking_loses_no_text_and_what_is_unmarked_is_on_both_sides(before, after):
    sides = marked(before, after, context=100, most=1000)
    assert ["".join(span.text for span in side) for side in sides] == [before, after]
    old, new = ("".join(span.text for span in side if span.kind == "same") for side in sides)
    assert old == new


def test_a_difference_deep_in_a_long_text_is_shown_with_its_context():
    opening, rest = "word " * 50_000, " more" * 50_000
    sides = marked(f"{opening}old{rest}", f"{opening}new{rest}", context=10, most=28)
    assert shown(sides) == ("…word word [old] more more more…", "…word word [new] more more more…")


def test_long_answers_are_marked_where_they_differ_unless_they_have_little_in_common():
    steps = [f"Step {number} gives {number * 7}.\n" for number in range(900)]
    before = "".join(steps)
    after = before.replace("gives 21.", "gives 20.").replace("gives 6286.", "gives none.")
    _, new = marked_if_alike(before, after, most=30_000)
    assert [span.text for span in new if span.kind == "changed"] == ["20", "none"]
    unlike = "alpha beta " * 30, "gamma delta " * 30
    assert shown(marked_if_alike(*unlike, most=1000)) == unlike
