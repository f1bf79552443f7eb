"""What a stored answer becomes for a request with other values, and when it cannot."""

import json

import pytest

from lmcache import LmContinuation, LmResponse, Message, Opaque, Reasoning, ToolCall
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.renaming import CannotRewriteError
from lmcache.cache.masks.request import mask_neutral
from lmcache.cache.masks.rewriting import masking_of, rewritten

OLD, NEW = "3f2b8c1e-9d4a-4e6f-8a7b-0c1d2e3f4a5b", "77aa01bc-1111-4222-8333-944455556666"
CODE = r"re:code (\S+)"
MISS = None


def given(answer, old, new, *masks):
    """The answer to the prompt `old`, as the prompt `new` gets it."""
    before, after = (
        mask_neutral({"messages": [{"role": "user", "content": text}]}, Masks(masks))
        for text in (old, new)
    )
    assert before.fields == after.fields
    try:
        return rewritten(answer, masking_of(before, answer), after)
    except CannotRewriteError:
        return MISS


def said(text, old, new, *masks):
    answer = given(LmResponse(assistant=Message.assistant(text)), old, new, *masks)
    return answer and answer.text


@pytest.mark.parametrize(
    ("mask", "old", "new", "answer", "expected"),
    [
        ("uuid", OLD, NEW, f"run_{OLD}.json, {OLD}.", f"run_{NEW}.json, {NEW}."),
        ("uuid", f"{OLD} {NEW}", f"{NEW} {OLD}", f"{OLD} < {NEW}", f"{NEW} < {OLD}"),
        ("tmp", "/tmp/w1", "/tmp/long", "/tmp/w1/a in /tmp/w1.", "/tmp/long/a in /tmp/long."),
        ("tmp", "/tmp/w /tmp/w-2", "/tmp/a /tmp/b", "/tmp/w-2 /tmp/w", "/tmp/b /tmp/a"),
        ("tmp", *["/tmp/tmpab12cd34.py", "/tmp/tmpzz99yy88.py"] * 2),
        ("date", "2026-03-09", "2026-04-01", "At 2026-03-09T10:00", "At 2026-04-01T10:00"),
        ("timestamp", "Mar  9 10:00", "Apr 11 12:30", "Since Mar  9 10:00.", "Since Apr 11 12:30."),
        (CODE, "code ab12cd", "code ef34gh", "代码是ab12cd。", "代码是ef34gh。"),
        (CODE, "code run-123", "code run-999", "run-123.txt", "run-999.txt"),
        (CODE, "code 42", "code 57", "code 42 it is", "code 57 it is"),
        (CODE, "code 123456", "code 654321", '{"n": 123456}', '{"n": 654321}'),
        ("tmp", "/tmp/w1", "/tmp/w2", r'{"c":"ls\n\/tmp\/w1"}', r'{"c":"ls\n\/tmp\/w2"}'),
        (CODE, "code naïve1", "code café22", r'["na\u00efve1"]', r'["caf\u00e922"]'),
        (CODE, "code ab12cd", 'code a"b\\x1', '{"c": "ab12cd"}', json.dumps({"c": 'a"b\\x1'})),
        (CODE, "code ab12cd", 'code a"b\\x1', "It is ab12cd", 'It is a"b\\x1'),
    ],
)
def test_a_hit_has_todays_values(mask, old, new, answer, expected):
    assert said(answer, old, new, mask) == expected


@pytest.mark.parametrize(
    ("mask", "old", "new", "answer"),
    [
        ("uuid", OLD, NEW, f"{OLD[:-1]}c"),
        ("tmp", "/tmp/tmpab12cd34", "/tmp/w2", "/tmp/tmpab12cd345 /tmp/tmpab12cd3"),
        (CODE, "code ab12cd", "code ef34gh", "xab12cd ab12cde ab12c"),
        (CODE, "code 123456", "code 654321", "91234567 0.123456 123456.5"),
        ("date", "2026-03-09", "2026-04-01", "2025-03-09, 2026-03-19 and March 19"),
        ("uuid", OLD, NEW, "<uuid> <uuid 1> \0004:uuid0;"),
    ],
)
def test_text_that_only_resembles_an_old_value_is_not_touched(mask, old, new, answer):
    assert said(answer, old, new, mask) == answer


@pytest.mark.parametrize(
    ("mask", "old", "new", "answer"),
    [
        ("uuid", OLD, NEW, OLD.upper()),
        ("uuid", OLD, NEW, f"run {OLD[:8]}"),
        ("uuid", OLD, NEW, OLD.replace("-", "")),
        *[("uuid", OLD, NEW, a) for a in (f"id{OLD}", f"file{OLD[:8]}", OLD[:7], OLD[-12:])],
        ("tmp", "/tmp/job-1", "/tmp/job-2", "cd job-1"),
        ("tmp", "/tmp/tmpab12cd34", "/tmp/w2", "cd tmpab12cd34"),
        ("tmp", "/tmp/w1", "/tmp/w2", "cp -r /tmp/w1 /tmp/w1-copy"),
        ("tmp", "/tmp/w1", "/tmp/w2", "?path=%2Ftmp%2Fw1"),
        ("tmp", "/tmp/w1", "/tmp/w2", r'{"path": "\u002ftmp\u002fw1"}'),
        ("tmp", f"/tmp/run-{OLD}", f"/tmp/run-{NEW}", f"Run {OLD}"),
        ("date", "2026-03-09", "2026-04-01", "It is March 9th."),
        *[
            ("date", "2026-03-09", "2026-04-01", answer)
            for answer in ("report_20260309.md", "2026_03_09", "09-03-2026", "the 9th of March")
        ],
        ("date", "2026-03-09", "2026-04-01", "Monday, 2026-03-09"),
        ("date", "2026-03-09", "2026-04-01", "2026-03-09 (Monday)"),
        ("date", "Monday, March 9, 2026", "Wednesday, April 1, 2026", "It is Monday."),
        ("timestamp", "2026-03-09T14:30:01Z", "2026-03-09T15:00:01Z", "At 2:30 PM."),
        ("timestamp", "2026-03-09T14:30:01Z", "2026-03-09T15:00:01Z", "20260309_143001.log"),
        ("timestamp", "10:00:00 Due at 10:00:00", "11:30:05 Due at 10:00:00", "Due at 10:00:00"),
        (CODE, "code run-123", "code run-999", "run-123-4"),
        (CODE, "code 1.20.30", "code 2.00.11", "9.1.20.30"),
        ("date", "March 9, 2026", "April 1, 2026", "2026-03-09"),
        ("timestamp", "2026-03-09T10:00:01Z", "2026-03-09T11:30:01Z", "At 10:00."),
        ("timestamp", "Mar  9 10:00, Mar  9 10:00", "Mar  9 11:00, Mar  9 11:01", "Mar  9 10:00"),
        (CODE, "code 42", "code 57", "The answer is 42"),
        (CODE, "code 123456", "code ab12cd", '{"n": 123456}'),
        (CODE, "code ab12cd", 'code a"b123', 'Send {"c": "ab12cd"}'),
    ],
)
def test_an_answer_with_an_old_value_in_another_form_is_a_miss(mask, old, new, answer):
    assert said(answer, old, new, mask) is MISS
    assert said(answer, old, old, mask) == answer


def test_a_part_of_a_value_that_has_not_changed_is_no_obstacle():
    old, new = "2026-03-09T10:00:01Z", "2026-03-09T11:30:01Z"
    assert said("It is March 9.", old, new, "timestamp") == "It is March 9."
    old, new = "The agents in /tmp/agents", "The agents in /tmp/others"
    assert said("Two agents.", old, new, "tmp") == "Two agents."


def answer_of(*parts, **fields):
    return LmResponse(assistant=Message.assistant(*parts), **fields)


def test_reasoning_and_tool_arguments_are_rewritten_and_the_models_name_is_not():
    def answer(day):
        call = ToolCall(id="c", name="book", arguments={"day": day})
        return answer_of(Reasoning(text=day), call, model="m-2026-03-09", extra={"note": [day]})

    assert given(answer("2026-03-09"), "2026-03-09", "2026-04-01", "date") == answer("2026-04-01")


def test_signed_reasoning_is_left_as_it_is():
    signed = Opaque(provider="p", data={"type": "thinking", "thinking": OLD, "signature": OLD})
    thoughts = Reasoning(text=OLD), signed
    assert given(answer_of(*thoughts, OLD), OLD, NEW, "uuid") == answer_of(*thoughts, NEW)


@pytest.mark.parametrize(
    "answer",
    [
        answer_of(Opaque(provider="p", data={"type": "shell_call", "commands": ["ls /tmp/w1"]})),
        answer_of("/tmp/w1", extra={"logprobs": [{"token": "/tmp"}, {"token": "/w1"}]}),
        answer_of("/tmp/w1 [1]", extra={"annotations": [{"start_index": 8, "end_index": 11}]}),
    ],
)
def test_an_answer_with_more_that_depends_on_the_old_text_is_a_miss(answer):
    assert given(answer, "/tmp/w1", "/tmp/longer", "tmp") is MISS


def test_a_handle_on_the_turns_with_the_old_values_is_dropped():
    handle = LmContinuation(provider="p", response_id="r", covered_messages=2)
    assert given(answer_of("Yes", continuation=handle), OLD, NEW, "uuid") == answer_of("Yes")


def test_an_entry_keeps_only_what_its_answer_has_of_the_values():
    prompt = f"{OLD} {NEW} 00000000-0000-4000-8000-00000000000a"
    masked = mask_neutral({"messages": [{"role": "user", "content": prompt}]}, Masks(["uuid"]))
    masking = masking_of(masked, answer_of(f"{NEW} after {OLD[:8]}"))
    assert (masking.quoted, masking.pinned) == (((1, NEW),), ((0, OLD[:6]), (0, OLD[:8])))
