"""A small exchange in each API that only the transport speaks, as its provider documents it."""

import json
from typing import NamedTuple

from lmcache.wire.framing.aws import AwsEvents
from lmcache.wire.framing.ndjson import Ndjson
from lmcache.wire.framing.sse import Sse

OPENAI, COHERE = "https://api.openai.com/v1", "https://api.cohere.com"
OLLAMA, GOOGLE = "http://localhost:11434/api", "https://generativelanguage.googleapis.com/v1beta"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
NOVA = f"{BEDROCK}/us.amazon.nova-micro-v1%3A0"
CLAUDE = f"{BEDROCK}/global.anthropic.claude-sonnet-4-5-20250929-v1%3A0"
LLAMA = f"{BEDROCK}/meta.llama3-8b-instruct-v1%3A0"
TITAN = f"{BEDROCK}/amazon.titan-text-lite-v1"
ASKED, SAID = "Capital of Peru?", "It is Limá."
HALVES = SAID[:5], SAID[5:]


class Exchange(NamedTuple):
    """`chunks` are a stream's frames, or a plain reply. `usd` is per million such calls."""

    url: str
    request: dict
    chunks: list[bytes]
    headers: dict
    usd: str | None
    said: str = SAID
    tokens: tuple[int, int] = (7, 3)


def plain(reply, **headers):
    return [json.dumps(reply).encode()], {"content-type": "application/json", **headers}


def framed(framing, events):
    texts = (
        (name, e if e == "[DONE]" else json.dumps(e, ensure_ascii=False)) for name, e in events
    )
    return [framing.encode(*each) for each in texts], {"content-type": framing.content_type}


def sse(*events):
    return framed(Sse, [("" if e == "[DONE]" else e.get("type", ""), e) for e in events])


def lines(*events):
    return framed(Ndjson, [("", event) for event in events])


def aws_chunks(*events):
    return framed(AwsEvents, [("chunk", event) for event in events])


def counted(read, written):
    name = "x-amzn-bedrock-{}-token-count".format
    return {name("input"): str(read), name("output"): str(written)}


TURNS = [{"role": "user", "content": ASKED}]
BLOCKS = {"messages": [{"role": "user", "content": [{"text": ASKED}]}]}
PARTS = {"parts": [{"text": ASKED}]}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 3}}
USAGE = {"input_tokens": 7, "output_tokens": 3}
OPENAI_USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
CONVERSE_USAGE = {"usage": {"inputTokens": 7, "outputTokens": 3}}
BILLED = {"billed_units": USAGE, "tokens": {"input_tokens": 99, "output_tokens": 5}}
DONE = {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3}
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": [{"text": SAID}]}},
    "stopReason": "end_turn",
    **CONVERSE_USAGE,
}
CONVERSE_EVENTS = [
    ("messageStart", {"role": "assistant"}),
    *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": t}}) for t in HALVES),
    ("messageStop", {"stopReason": "end_turn"}),
    ("metadata", CONVERSE_USAGE),
]
TO_CLAUDE = {"anthropic_version": "v", "max_tokens": 9, "messages": TURNS}
STARTED = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929"}
MESSAGE = STARTED | {"content": [{"type": "text", "text": SAID}], "usage": USAGE}
MESSAGE["stop_reason"] = "end_turn"
CLAUDE_EVENTS = [
    {"type": "message_start", "message": STARTED | {"content": [], "usage": {"input_tokens": 7}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        for text in HALVES
    ),
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]
CHATTED = {"choices": [{"message": {"content": SAID}, "finish_reason": "stop"}], **OPENAI_USAGE}
INSTRUCT = {"model": "gpt-3.5-turbo-instruct", "prompt": ASKED}
COMMAND = {"model": "command-r-08-2024"}
STREAM = {"stream": True}
ONE_VECTOR = {"said": "[1 embedding]", "tokens": (7, 0)}
A_COUNT = {"usd": "0", "said": "[7 tokens]", "tokens": (0, 0)}

EXCHANGES = {
    "completions": Exchange(
        f"{OPENAI}/completions",
        INSTRUCT,
        *plain({"choices": [{"text": SAID, "finish_reason": "stop"}], **OPENAI_USAGE}),
        "16.5",
    ),
    "completions stream": Exchange(
        f"{OPENAI}/completions",
        INSTRUCT | STREAM,
        *sse(
            {"choices": [{"text": HALVES[0]}]},
            {"choices": [{"text": HALVES[1], "finish_reason": "stop"}], **OPENAI_USAGE},
            "[DONE]",
        ),
        "16.5",
    ),
    "compaction": Exchange(
        f"{OPENAI}/responses/compact",
        {"model": "gpt-4o", "input": TURNS},
        *plain({"output": [{"type": "compaction", "encrypted_content": "x"}], "usage": USAGE}),
        "47.5",
        "[compaction]",
    ),
    "ollama chat": Exchange(
        f"{OLLAMA}/chat",
        {"model": "m", "messages": TURNS, "stream": False},
        *plain({"message": {"content": SAID}, **DONE}),
        None,
    ),
    "ollama chat stream": Exchange(
        f"{OLLAMA}/chat",
        {"model": "m", "messages": TURNS},
        *lines(*({"message": {"content": text}, "done": False} for text in HALVES), DONE),
        None,
    ),
    "ollama generate stream": Exchange(
        f"{OLLAMA}/generate",
        {"model": "m", "prompt": ASKED},
        *lines(*({"response": text, "done": False} for text in HALVES), DONE),
        None,
    ),
    "ollama embed": Exchange(
        f"{OLLAMA}/embed",
        {"model": "m", "input": ASKED},
        *plain({"embeddings": [[0.5]], "prompt_eval_count": 7}),
        None,
        **ONE_VECTOR,
    ),
    "ollama embeddings": Exchange(
        f"{OLLAMA}/embeddings",
        {"model": "m", "prompt": ASKED},
        *plain({"embedding": [0.5]}),
        None,
        "[1 embedding]",
        (0, 0),
    ),
    "converse": Exchange(f"{NOVA}/converse", BLOCKS, *plain(CONVERSED), "0.665"),
    "converse stream": Exchange(
        f"{NOVA}/converse-stream", BLOCKS, *framed(AwsEvents, CONVERSE_EVENTS), "0.665"
    ),
    "invoke claude": Exchange(f"{CLAUDE}/invoke", TO_CLAUDE, *plain(MESSAGE), "66"),
    "invoke claude stream": Exchange(
        f"{CLAUDE}/invoke-with-response-stream", TO_CLAUDE, *aws_chunks(*CLAUDE_EVENTS), "66"
    ),
    "invoke nova": Exchange(f"{NOVA}/invoke", BLOCKS, *plain(CONVERSED, **counted(7, 3)), "0.665"),
    "invoke nova stream": Exchange(
        f"{NOVA}/invoke-with-response-stream",
        BLOCKS,
        *aws_chunks(*({name: event} for name, event in CONVERSE_EVENTS[:-1]), METRICS),
        "0.665",
    ),
    "invoke llama stream": Exchange(
        f"{LLAMA}/invoke-with-response-stream",
        {"prompt": ASKED},
        *aws_chunks(
            {"generation": HALVES[0]}, {"generation": HALVES[1], "stop_reason": "stop", **METRICS}
        ),
        "3.9",
    ),
    "invoke titan": Exchange(
        f"{TITAN}/invoke",
        {"inputText": ASKED},
        *plain({"results": [{"outputText": SAID, "completionReason": "FINISH"}]}, **counted(7, 3)),
        "1.65",
    ),
    "invoke embeddings": Exchange(
        f"{BEDROCK}/amazon.titan-embed-text-v2%3A0/invoke",
        {"inputText": ASKED},
        *plain({"embedding": [0.5, 0.25]}, **counted(7, 0)),
        "0.14",
        **ONE_VECTOR,
    ),
    "vertex claude": Exchange(
        f"{VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:rawPredict",
        TO_CLAUDE,
        *plain(MESSAGE),
        "66",
    ),
    "vertex claude stream": Exchange(
        f"{VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict",
        TO_CLAUDE | STREAM,
        *sse(*CLAUDE_EVENTS),
        "66",
    ),
    "vertex mistral": Exchange(
        f"{VERTEX}/mistralai/models/m:rawPredict",
        {"model": "m", "messages": TURNS},
        *plain(CHATTED),
        None,
    ),
    "gemini embed": Exchange(
        f"{GOOGLE}/models/gemini-embedding-001:embedContent",
        {"content": PARTS},
        *plain({"embedding": {"values": [0.5]}, "usageMetadata": {"promptTokenCount": 7}}),
        "1.05",
        **ONE_VECTOR,
    ),
    "gemini batch embed": Exchange(
        f"{GOOGLE}/models/gemini-embedding-001:batchEmbedContents",
        {"requests": [{"content": PARTS}]},
        *plain({"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": 7}}),
        "1.05",
        **ONE_VECTOR,
    ),
    "vertex embed": Exchange(
        f"{VERTEX}/google/models/gemini-embedding-001:predict",
        {"instances": [{"content": ASKED}]},
        *plain(
            {"predictions": [{"embeddings": {"values": [1], "statistics": {"token_count": 7}}}]}
        ),
        "1.05",
        **ONE_VECTOR,
    ),
    "cohere chat": Exchange(
        f"{COHERE}/v2/chat",
        COMMAND | {"messages": TURNS},
        *plain(
            {"message": {"content": [{"text": SAID}]}, "finish_reason": "COMPLETE", "usage": BILLED}
        ),
        "2.85",
    ),
    "cohere chat stream": Exchange(
        f"{COHERE}/v2/chat",
        COMMAND | STREAM | {"messages": TURNS},
        *sse(
            *(
                {"type": "content-delta", "delta": {"message": {"content": {"text": text}}}}
                for text in HALVES
            ),
            {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": BILLED}},
        ),
        "2.85",
    ),
    "cohere v1 chat": Exchange(
        f"{COHERE}/v1/chat",
        COMMAND | {"message": ASKED},
        *plain({"text": SAID, "finish_reason": "COMPLETE", "meta": BILLED}),
        "2.85",
    ),
    "cohere v1 chat stream": Exchange(
        f"{COHERE}/v1/chat",
        COMMAND | STREAM | {"message": ASKED},
        *lines(
            *({"event_type": "text-generation", "text": text} for text in HALVES),
            {"event_type": "stream-end", "finish_reason": "COMPLETE"}
            | {"response": {"text": SAID, "meta": BILLED}},
        ),
        "2.85",
    ),
    "cohere embed": Exchange(
        f"{COHERE}/v2/embed",
        {"model": "embed-v4.0", "texts": [ASKED]},
        *plain({"embeddings": {"float": [[0.5]]}, "meta": {"billed_units": {"input_tokens": 7}}}),
        "0.84",
        **ONE_VECTOR,
    ),
    "rerank": Exchange(
        f"{COHERE}/v2/rerank",
        {"model": "rerank-v5.0-pro", "query": ASKED, "documents": ["a", {"title": "b"}]},
        *plain({"results": [{"index": 1}], "meta": {"billed_units": {"input_tokens": 7}}}),
        "0.35",
        "[1 ranked document]",
        (7, 0),
    ),
    "count messages": Exchange(
        "https://api.anthropic.com/v1/messages/count_tokens",
        {"model": "m", "messages": TURNS},
        *plain({"input_tokens": 7}),
        **A_COUNT,
    ),
    "count on vertex": Exchange(
        f"{VERTEX}/anthropic/models/count-tokens:rawPredict",
        TO_CLAUDE | {"model": "m"},
        *plain({"input_tokens": 7}),
        **A_COUNT,
    ),
    "count responses": Exchange(
        f"{OPENAI}/responses/input_tokens", {"input": ASKED}, *plain({"input_tokens": 7}), **A_COUNT
    ),
    "count gemini": Exchange(
        f"{GOOGLE}/models/m:countTokens",
        {"generateContentRequest": {"contents": [PARTS]}},
        *plain({"totalTokens": 7}),
        **A_COUNT,
    ),
    "count bedrock": Exchange(
        f"{NOVA}/count-tokens",
        {"input": {"converse": BLOCKS}},
        *plain({"inputTokens": 7}),
        **A_COUNT,
    ),
}
STREAMS = [name for name in EXCHANGES if name.endswith("stream")]
