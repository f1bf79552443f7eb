"""One rich answer in each API, plain and streamed: reasoning, text, two tool calls and more.

These were written from the SDKs' types, which a test holds them to. They are not recordings.
"""

from tests.loopback import Reply

PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'
LOGPROBS = [
    {"token": token, "logprob": -0.25, "bytes": [1], "top_logprobs": []}
    for token in ("Let me", " look.")
]

_CHAT_TOP = {"id": "answer-1", "created": 1, "model": "smol-2", "system_fingerprint": "fp"}
_CHAT_USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 50,
    "total_tokens": 150,
    "prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
    "completion_tokens_details": {"reasoning_tokens": 10},
}
_SIGNATURE = {"google": {"thought_signature": "c2ln"}}
_DETAIL = {"type": "reasoning.text", "index": 0, "format": "f1"}
_CHAT_MESSAGE = {
    "role": "assistant",
    "content": "Let me look.",
    "reasoning_content": "Two cities.",
    "reasoning_details": [{**_DETAIL, "text": "Two cities.", "signature": "s1"}],
    "tool_calls": [
        {
            "id": "call-1",
            "type": "function",
            "function": {"name": "weather", "arguments": PARIS},
            "extra_content": _SIGNATURE,
        },
        {"id": "call-2", "type": "function", "function": {"name": "weather", "arguments": ROME}},
    ],
}
_CHAT = {
    **_CHAT_TOP,
    "object": "chat.completion",
    "choices": [
        {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {**_CHAT_MESSAGE, "refusal": None, "annotations": []},
            "logprobs": {"content": LOGPROBS, "refusal": None},
        }
    ],
    "usage": _CHAT_USAGE,
    "metadata": {"echoed": "yes"},
    "novelty": {"a": 1},
}


def chat_chunk(delta, **choice):
    choices = [{"index": 0, "delta": delta, **choice}]
    return {**_CHAT_TOP, "object": "chat.completion.chunk", "obfuscation": "x", "choices": choices}


def _call_chunk(index, arguments, **first):
    function = {"arguments": arguments, **({"name": "weather"} if first else {})}
    return chat_chunk({"tool_calls": [{"index": index, "function": function, **first}]})


_CHAT_EVENTS = [
    chat_chunk({"role": "assistant", "content": "", "refusal": None}),
    chat_chunk({"reasoning_content": "Two ", "reasoning_details": [{**_DETAIL, "text": "Two "}]}),
    chat_chunk(
        {
            "reasoning_content": "cities.",
            "reasoning_details": [{**_DETAIL, "text": "cities.", "signature": "s1"}],
        }
    ),
    chat_chunk({"content": "Let me"}, logprobs={"content": LOGPROBS[:1], "refusal": None}),
    chat_chunk({"content": " look."}, logprobs={"content": LOGPROBS[1:], "refusal": None}),
    _call_chunk(0, PARIS[:5], id="call-1", type="function", extra_content=_SIGNATURE),
    _call_chunk(1, "", id="call-2", type="function"),
    _call_chunk(0, PARIS[5:]),
    _call_chunk(1, ROME),
    chat_chunk({}, finish_reason="tool_calls"),
    {**chat_chunk({}), "choices": [], "usage": _CHAT_USAGE, "novelty": {"a": 1}},
    "[DONE]",
]

_THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Two cities."}],
    "encrypted_content": "whole",
}
_SAID = {"type": "output_text", "text": "Let me look.", "annotations": []}
_SPEECH = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
}
_CALLS = [
    {
        "type": "function_call",
        "id": f"fc_{n}",
        "call_id": f"call-{n}",
        "name": "weather",
        "arguments": arguments,
    }
    for n, arguments in [(1, PARIS), (2, ROME)]
]
_OUTPUT = [_THOUGHT, {**_SPEECH, "content": [{**_SAID, "logprobs": LOGPROBS}]}, *_CALLS]
_RESPONSE = {
    "id": "answer-1",
    "object": "response",
    "created_at": 1,
    "model": "smol-2",
    "status": "completed",
    "error": None,
    "output": _OUTPUT,
    "usage": {
        "input_tokens": 100,
        "output_tokens": 50,
        "total_tokens": 150,
        "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
        "output_tokens_details": {"reasoning_tokens": 10},
    },
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [{"type": "mcp", "server_label": "echoed", "authorization": "echoed"}],
    "instructions": "echoed",
    "metadata": {"echoed": "yes"},
    "novelty": {"a": 1},
}


def _event(kind, **fields):
    return {"type": f"response.{kind}", "sequence_number": 0, **fields}


def _text_delta(text):
    place = {"item_id": "msg_1", "output_index": 1, "content_index": 0}
    return _event("output_text.delta", delta=text, logprobs=[], **place)


_PARTIAL_THOUGHT = {**_THOUGHT, "encrypted_content": "wh"}
_RESPONSE_EVENTS = [
    _event("created", response={**_RESPONSE, "status": "in_progress", "output": [], "usage": None}),
    _event("output_item.added", output_index=0, item=_PARTIAL_THOUGHT),
    _event(
        "reasoning_summary_text.delta",
        delta="Two cities.",
        item_id="rs_1",
        output_index=0,
        summary_index=0,
    ),
    _event("output_item.done", output_index=0, item=_THOUGHT),
    _text_delta("Let me"),
    _text_delta(" look."),
    _event("output_item.done", output_index=1, item=_OUTPUT[1]),
    _event("output_item.added", output_index=2, item={**_CALLS[0], "arguments": ""}),
    _event("output_item.added", output_index=3, item={**_CALLS[1], "arguments": ""}),
    _event("function_call_arguments.delta", delta=PARIS, item_id="fc_1", output_index=2),
    _event("output_item.done", output_index=3, item=_CALLS[1]),
    _event("output_item.done", output_index=2, item=_CALLS[0]),
    _event("completed", response={**_RESPONSE, "output": [_PARTIAL_THOUGHT, *_OUTPUT[1:]]}),
]

_CITATION = {
    "type": "web_search_result_location",
    "cited_text": "sunny",
    "encrypted_index": "ZW5j",
    "title": "Weather",
    "url": "https://weather.example",
}
_BLOCKS = [
    {"type": "thinking", "thinking": "Two cities.", "signature": "s1"},
    {"type": "redacted_thinking", "data": "cmVk"},
    {"type": "server_tool_use", "id": "srv-1", "name": "web_search", "input": {"query": "sun"}},
    {"type": "text", "text": "Let me look.", "citations": [_CITATION]},
    {"type": "tool_use", "id": "call-1", "name": "weather", "input": {"city": "Paris"}},
    {"type": "tool_use", "id": "call-2", "name": "weather", "input": {"city": "Rome"}},
]
_INPUT = {"input_tokens": 50, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 20}
_WRITTEN = {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 10}}
_MESSAGE = {
    "id": "answer-1",
    "type": "message",
    "role": "assistant",
    "model": "smol-2",
    "content": _BLOCKS,
    "stop_reason": "tool_use",
    "stop_sequence": None,
    "usage": _INPUT | _WRITTEN,
    "novelty": {"a": 1},
}


def block_events(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def json_delta(text):
    return {"type": "input_json_delta", "partial_json": text}


_STARTED = {**_MESSAGE, "content": [], "stop_reason": None, "usage": _INPUT | {"output_tokens": 1}}
_MESSAGE_EVENTS = [
    {"type": "message_start", "message": _STARTED},
    *block_events(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Two "},
        {"type": "thinking_delta", "thinking": "cities."},
        {"type": "signature_delta", "signature": "s1"},
    ),
    *block_events(1, _BLOCKS[1]),
    *block_events(2, {**_BLOCKS[2], "input": {}}, json_delta('{"query"'), json_delta(':"sun"}')),
    *block_events(
        3,
        {"type": "text", "text": ""},
        {"type": "citations_delta", "citation": _CITATION},
        {"type": "text_delta", "text": "Let me"},
        {"type": "text_delta", "text": " look."},
    ),
    *block_events(4, {**_BLOCKS[4], "input": {}}, json_delta(""), json_delta('{"city":"Paris"}')),
    *block_events(5, _BLOCKS[5]),
    {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use", "stop_sequence": None},
        "usage": {**_WRITTEN, "input_tokens": None},
    },
    {"type": "message_stop"},
]

PLAIN = {"chat": _CHAT, "responses": _RESPONSE, "messages": _MESSAGE}
EVENTS = {"chat": _CHAT_EVENTS, "responses": _RESPONSE_EVENTS, "messages": _MESSAGE_EVENTS}
# The answer as the next request must carry it.
SENT_BACK = {
    "chat": [_CHAT_MESSAGE],
    "responses": [_THOUGHT, {**_SPEECH, "content": [_SAID]}, *_CALLS],
    "messages": [{"role": "assistant", "content": _BLOCKS}],
}


def rich_reply(api, streamed):
    return Reply.sse(*EVENTS[api]) if streamed else Reply.json(PLAIN[api])


def text_body(api, text="Hi", finish=None, **fields):
    """The least that a server can send as an answer. `finish` is in the API's own words."""
    if api == "chat":
        return {"choices": [{"message": {"content": text}, "finish_reason": finish}], **fields}
    if api == "messages":
        return {"content": [{"type": "text", "text": text}], "stop_reason": finish, **fields}
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    ending = {"status": "incomplete", "incomplete_details": {"reason": finish}} if finish else {}
    return {"output": output, "status": "completed", **ending, **fields}


def text_events(api, *pieces, finish=None, **fields):
    if api == "chat":
        chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
        return [*chunks, {"choices": [{"finish_reason": finish or "stop"}], **fields}, "[DONE]"]
    if api == "messages":
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        return [
            *block_events(0, {"type": "text", "text": ""}, *deltas)[:-1],
            {"type": "message_delta", "delta": {"stop_reason": finish or "end_turn"}, **fields},
            {"type": "message_stop"},
        ]
    body = text_body(api, "".join(pieces), finish, **fields)
    return [
        _event("created", response=fields),
        *map(_text_delta, pieces),
        _event(body["status"], response=body),
    ]


def text_reply(api, streamed, text="Hi", **fields):
    if streamed:
        return Reply.sse(*text_events(api, text, **fields))
    return Reply.json(text_body(api, text, **fields))
