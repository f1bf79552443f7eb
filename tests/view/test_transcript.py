from lmcache import Message, ToolCall
from lmcache.view.transcript import blocks_of, with_results_beside_calls
from tests.helpers import ask, entry_for


def calling(*ids):
    return Message.assistant(*(ToolCall(id=each, name="f", arguments=f'"{each}"') for each in ids))


def arranged(*messages):
    blocks = with_results_beside_calls(blocks_of(entry_for(ask(messages=messages))))
    return [(b.part.text, *(result.part.text for result in b.results)) for b in blocks[:-1]]


def test_a_result_stands_beside_its_own_call_in_whatever_order_it_came():
    results = Message.tool("b", "for b"), Message.tool("a", "for a")
    assert arranged(calling("a", "b"), *results) == [('"a"', "for a"), ('"b"', "for b")]


def test_an_id_that_is_used_again_belongs_to_the_latest_call():
    turns = calling("a"), Message.tool("a", "first"), calling("a"), Message.tool("a", "second")
    assert arranged(*turns) == [('"a"', "first"), ('"a"', "second")]


def test_results_with_no_ids_answer_their_calls_in_order():
    turns = calling("", ""), Message.tool("", "first"), Message.tool("", "second")
    assert arranged(*turns) == [('""', "first"), ('""', "second")]


def test_a_result_whose_call_is_unknown_stays_in_its_place():
    assert arranged(calling("a"), Message.tool("z", "stray")) == [('"a"',), ("stray",)]
