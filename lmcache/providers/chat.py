"""Translates to and from Chat Completions, as OpenAI and the servers that copy it speak it."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import ClassVar

from lmcache.lm.messages import (
    Document,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from lmcache.lm.request import TOOL_CHOICE_MODES, JsonSchemaOutput, LmRequest, TextOutput, Tool
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent, ToolCallDelta
from lmcache.providers import translator
from lmcache.providers.translator import given
from lmcache.wire.apis.chat import REASONING_FIELDS, Chat, message_pieces
from lmcache.wire.fields import (
    Json,
    as_arguments,
    as_count,
    as_object,
    as_objects,
    as_text,
    joined,
    other_fields,
)

_PROVIDER = "openai-chat"
# Where OpenRouter, Gemini and LiteLLM put the signatures that they need back.
_OPAQUE = ("reasoning_details", "extra_content", "thinking_blocks")
_READ = {"role", "content", "refusal", "tool_calls", *REASONING_FIELDS, *_OPAQUE}
_READ_PARTS = ("text", "thinking")
# Fields that a stream repeats whole, where others come in pieces.
_LABELS = {"role", "id", "type", "name", "format"}


class ChatTranslator(translator.Translator):
    api = Chat()
    title = "Chat Completions"
    path = "/chat/completions"
    stream_fields: ClassVar[Json] = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(self, host: str) -> None:
        self._at_openai = host.endswith((".openai.com", ".azure.com"))

    def body(self, request: LmRequest) -> Json:
        sampling, hints = request.sampling, request.provider_hints
        choice: object = self.tool_choice(request)
        if choice and choice not in TOOL_CHOICE_MODES:
            choice = {"type": "function", "function": {"name": choice}}
        # OpenAI's reasoning models refuse the old name, and some other servers ignore the new.
        is_openai = self._at_openai or re.match(r"o\d|gpt-\d", request.model)
        limit = "max_completion_tokens" if is_openai else "max_tokens"
        body = given(
            model=request.model,
            messages=[each for message in request.messages for each in self._messages(message)],
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            **{limit: sampling.max_output_tokens},
            seed=sampling.seed,
            stop=list(sampling.stop) or None,
            reasoning_effort=sampling.reasoning_effort,
            response_format=_response_format(request),
            tools=[_tool(tool) for tool in request.tools] or None,
            tool_choice=choice,
            prompt_cache_key=hints.prompt_cache_key,
            store=hints.store,
            metadata=hints.metadata or None,
        )
        return translator.with_extra(body, request)

    def _messages(self, message: Message) -> Iterator[Json]:
        """Each tool result is a message of its own, which must come straight after the calls."""
        content: list[Part] = []
        fields: Json = {}
        calls: list[Json] = []
        has_results = False
        for part, own in translator.parts_to_send(message.parts, _PROVIDER):
            if isinstance(part, ToolResult):
                has_results = True
                result = self._content(translator.flagged_content(part), "tool")
                yield {"role": "tool", "tool_call_id": part.call_id, "content": result}
            elif isinstance(part, ToolCall) and message.role == "assistant":
                function = {"name": part.name, "arguments": part.arguments}
                calls.append({**own, "id": part.id, "type": "function", "function": function})
            elif isinstance(part, Opaque):
                fields |= part.data
                calls += fields.pop("tool_calls", [])
            else:
                content.append(part)
        if has_results and not (content or calls or fields):
            return
        if message.role == "tool":
            raise self.untied_tool_message()
        said = None if calls and not content else self._content(content, message.role)
        yield {"role": message.role, "content": said, **given(tool_calls=calls or None), **fields}

    def _content(self, parts: str | Sequence[Part], role: str) -> str | list[Json]:
        return translator.text_or_list(parts, lambda part: self._part(part, role))

    def _part(self, part: Part, role: str) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, Image) and role == "user":
            image = given(url=translator.data_url(part), detail=part.detail)
            return {"type": "image_url", "image_url": image}
        if isinstance(part, Document) and role == "user":
            return {"type": "file", "file": translator.file_fields(part)}
        raise self.misplaced(part, role)

    def response(self, reply: Json, request: LmRequest, usage: TokenUsage) -> LmResponse:
        choice, *others = as_objects(reply.get("choices")) or [{}]
        finish_reason = as_text(choice.get("finish_reason"))
        message = as_object(choice.get("message"))
        assistant = Message.assistant(*_parts(message))
        if finish_reason in ("", "stop"):
            finish_reason = "tool_calls" if assistant.tool_calls else finish_reason or "unknown"
            finish_reason = "refusal" if message.get("refusal") else finish_reason
        pieces = as_objects(message.get("content"))
        unread = {
            "other_choices": others,
            "other_content": [piece for piece in pieces if piece.get("type") not in _READ_PARTS],
        }
        return LmResponse(
            assistant=assistant,
            usage=usage,
            finish_reason=finish_reason,
            model=as_text(reply.get("model")) or None,
            provider_response_id=as_text(reply.get("id")) or None,
            extra={
                **other_fields(reply | unread, {"id", "model", "object", "choices", "metadata"}),
                **other_fields(choice, {"index", "message", "finish_reason"}),
                **other_fields(message, _READ),
            },
        )

    def assembler(self) -> translator.Assembler:
        return _ChatAssembler()


def _tool(tool: Tool) -> Json:
    function = given(
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}


def _response_format(request: LmRequest) -> Json | None:
    output = request.output
    if isinstance(output, JsonSchemaOutput):
        return {"type": "json_schema", "json_schema": translator.schema_fields(output)}
    return None if isinstance(output, TextOutput) else {"type": "json_object"}


def _said(message: Json, kind: str) -> str:
    return reduce(joined, (each.text for each in message_pieces(message) if each.kind == kind), "")


def _parts(message: Json) -> Iterator[Part]:
    calls = as_objects(message.get("tool_calls"))
    if reasoning := _said(message, "reasoning"):
        yield Reasoning(text=reasoning)
    # Servers that show reasoning need it back, under their own name, to go on after a tool call.
    returned = _OPAQUE + REASONING_FIELDS if calls else _OPAQUE
    if fields := {name: message[name] for name in returned if message.get(name)}:
        yield Opaque(provider=_PROVIDER, data=fields)
    if text := _said(message, "text"):
        yield Text(text=text)
    for number, call in enumerate(calls):
        if not (function := as_object(call.get("function"))):
            yield Opaque(provider=_PROVIDER, data={"tool_calls": [other_fields(call, {"index"})]})
            continue
        yield from translator.own_fields(
            _PROVIDER, other_fields(call, {"index", "id", "type", "function"})
        )
        yield ToolCall(
            id=as_text(call.get("id")) or f"call_{number}",
            name=as_text(function.get("name")),
            arguments=as_arguments(function.get("arguments") or None),
        )


class _ChatAssembler(translator.Assembler):
    def __init__(self) -> None:
        self._top: Json = {}
        self._choices: dict[int, Json] = {}
        self._call_at: dict[tuple[int, int], int] = {}

    def feed(self, event: Json) -> Iterator[StreamEvent]:
        self._top |= other_fields(event, {"choices", "obfuscation"})
        for piece in as_objects(event.get("choices")):
            index = as_count(piece.get("index"))
            choice = self._choices.setdefault(index, {"index": index, "message": {}})
            delta = as_object(piece.get("delta"))
            choice |= other_fields(piece, {"delta", "message", "index", "logprobs"})
            _grow(choice, given(logprobs=piece.get("logprobs")))
            _grow(choice["message"], other_fields(delta, {"tool_calls"}))
            calls = [self._grow_call(index, call) for call in as_objects(delta.get("tool_calls"))]
            if index == 0:
                if reasoning := _said(delta, "reasoning"):
                    yield StreamEvent(reasoning=reasoning)
                if text := _said(delta, "text"):
                    yield StreamEvent(text=text)
                yield from (StreamEvent(tool_call=call) for call in calls if call)

    def _grow_call(self, choice: int, piece: Json) -> ToolCallDelta | None:
        calls = self._choices[choice]["message"].setdefault("tool_calls", [])
        slot = (choice, as_count(piece.get("index")))
        number = self._call_at.get(slot)
        # Some servers give every call the same index, or none: a new id then marks a new call.
        known_id = None if number is None else calls[number].get("id")
        if number is None or (known_id and piece.get("id") not in (None, "", known_id)):
            number = self._call_at[slot] = len(calls)
            calls.append({})
        is_first = "function" not in calls[number]
        _grow(calls[number], other_fields(piece, {"index"}))
        if not (function := as_object(piece.get("function"))):
            return None
        return ToolCallDelta(
            index=sum("function" in call for call in calls[:number]),
            id=(as_text(calls[number].get("id")) or f"call_{number}") if is_first else "",
            name=as_text(function.get("name")) if is_first else "",
            arguments=as_arguments(function.get("arguments") or ""),
        )

    def reply(self) -> Json:
        return {**self._top, "choices": [self._choices[i] for i in sorted(self._choices)]}


def _grow(whole: Json, piece: Json) -> None:
    """Adds a delta by its shape, so that fields we have never heard of add up too."""
    for name, value in piece.items():
        known = whole.get(name)
        if name == "content" and known and isinstance(known, list) != isinstance(value, list):
            known, value = _as_pieces(known), _as_pieces(value)
            whole[name] = known
        if isinstance(value, str) and isinstance(known, str) and name not in _LABELS:
            whole[name] = joined(known, value)
        elif isinstance(value, dict) and isinstance(known, dict):
            _grow(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            for item in value:
                if known and _continues(known[-1], item):
                    _grow(known[-1], item)
                else:
                    known.append(item)
        elif value not in (None, "") or name not in whole:
            whole[name] = value


def _as_pieces(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


def _continues(last: object, item: object) -> bool:
    last, item = as_object(last), as_object(item)
    return "index" in item and all(last.get(n) == item.get(n) for n in ("index", "type", "id"))
