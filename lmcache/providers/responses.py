"""Translates to and from the Responses API, with continuations that spare it the earlier turns."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from blake3 import blake3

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
from lmcache.lm.request import (
    TOOL_CHOICE_MODES,
    JsonSchemaOutput,
    LmContinuation,
    LmRequest,
    TextOutput,
    Tool,
)
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent, ToolCallDelta
from lmcache.lm.value import to_data
from lmcache.providers import translator
from lmcache.providers.translator import given
from lmcache.wire.apis.responses import Responses
from lmcache.wire.fields import (
    Json,
    as_arguments,
    as_count,
    as_object,
    as_objects,
    as_text,
    other_fields,
)

_PROVIDER = "openai"
# With one of these in the hints, what the provider holds is no longer just the messages.
_OTHER_HISTORY = {"previous_response_id", "conversation", "prompt", "context_management"}
_READ = {"id", "model", "object", "output", "output_text", "status"}
# A reply repeats the request, tools' credentials included, and the defaults of what it left out.
_ECHOED = frozenset(
    """access_programs background context_management conversation frequency_penalty image include
    input instructions max_output_tokens max_tool_calls metadata parallel_tool_calls
    presence_penalty previous_response_id prompt prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning safety_identifier store temperature text tool_choice tools
    top_logprobs top_p truncation user""".split()  # noqa: SIM905
)
_ANSWERED_IN_KIND = {"service_tier", "moderation"}


class ResponsesTranslator(translator.Translator):
    api = Responses()
    title = "Responses"
    path = "/responses"

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint

    def body(self, request: LmRequest) -> Json:
        return self._body(request, request.messages, None)

    def continued_body(self, request: LmRequest) -> Json | None:
        handle = request.continuation
        if handle is None or handle.provider != _PROVIDER or _has_other_history(request):
            return None
        covered = request.messages[: handle.covered_messages]
        rest = request.messages[handle.covered_messages :]
        if not rest or handle.covered_digest != self._digest(handle.response_id, covered):
            return None
        return self._body(request, rest, handle.response_id)

    def confirms_continuation(self, reply: Json) -> bool:
        # A server that keeps no state may ignore the id, and answer the last turn on its own.
        return bool(as_object(reply.get("response", reply)).get("previous_response_id"))

    def _digest(self, response_id: str, messages: Sequence[Message]) -> str:
        covered = [self._fingerprint, response_id, [to_data(message) for message in messages]]
        return blake3(json.dumps(covered).encode()).hexdigest()

    def _body(self, request: LmRequest, messages: Sequence[Message], previous: str | None) -> Json:
        sampling, hints = request.sampling, request.provider_hints
        self.refuse_options(seed=sampling.seed, stop=sampling.stop or None)
        choice: object = self.tool_choice(request)
        if choice and choice not in TOOL_CHOICE_MODES:
            choice = {"type": "function", "name": choice}
        body = given(
            model=request.model,
            input=[item for message in messages for item in self._items(message)],
            previous_response_id=previous,
            tools=[_tool(tool) for tool in request.tools] or None,
            tool_choice=choice,
            text=given(format=_text_format(request)) or None,
            reasoning=given(effort=sampling.reasoning_effort) or None,
            max_output_tokens=sampling.max_output_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            store=hints.store,
            prompt_cache_key=hints.prompt_cache_key,
            metadata=hints.metadata or None,
        )
        return translator.with_extra(body, request)

    def _items(self, message: Message) -> Iterator[Json]:
        role = message.role
        parts = list(translator.parts_to_send(message.parts, _PROVIDER)) or [(Text(text=""), {})]
        for is_content, run in groupby(parts, lambda p: isinstance(p[0], Text | Image | Document)):
            if not is_content or role == "assistant":
                yield from (self._item(part, own, role) for part, own in run)
            elif role == "tool":
                raise self.untied_tool_message()
            else:
                content = self._content([part for part, _ in run])
                yield {"type": "message", "role": role, "content": content}

    def _item(self, part: Part, own: Json, role: str) -> Json:
        if isinstance(part, Opaque):
            return dict(part.data)
        if isinstance(part, ToolResult):
            output = self._content(translator.flagged_content(part))
            return {"type": "function_call_output", "call_id": part.call_id, "output": output}
        if isinstance(part, ToolCall) and role == "assistant":
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            return {**own, "type": "function_call", **call}
        if isinstance(part, Text):
            item = {**own, "type": "message", "role": role, "content": part.text}
            if "id" in own:  # With its id, an item must have the form that it came in.
                text = {"type": "output_text", "text": part.text, "annotations": []}
                item |= {"status": "completed", "content": [text]}
            return item
        raise self.misplaced(part, role)

    def _content_part(self, part: Part) -> Json:
        if isinstance(part, Image):
            detail = part.detail or "auto"
            return {"type": "input_image", "image_url": translator.data_url(part), "detail": detail}
        if isinstance(part, Document):
            return {"type": "input_file", **translator.file_fields(part)}
        assert isinstance(part, Text)
        return {"type": "input_text", "text": part.text}

    def _content(self, parts: str | Sequence[Part]) -> str | list[Json]:
        return translator.text_or_list(parts, self._content_part)

    def response(self, reply: Json, request: LmRequest, usage: TokenUsage) -> LmResponse:
        items = as_objects(reply.get("output"))
        assistant = Message.assistant(*_parts(items))
        pieces = [
            piece
            for item in items
            if item.get("type") == "message"
            for piece in as_objects(item.get("content"))
        ]
        echoed = _ECHOED | (request.provider_hints.extra.keys() - _ANSWERED_IN_KIND)
        return LmResponse(
            assistant=assistant,
            usage=usage,
            finish_reason=_finish_reason(reply, assistant, pieces),
            model=as_text(reply.get("model")) or None,
            provider_response_id=as_text(reply.get("id")) or None,
            continuation=self._continuation(reply, request, assistant),
            extra=other_fields(reply, _READ | echoed) | _text_details(pieces),
        )

    def _continuation(
        self, reply: Json, request: LmRequest, assistant: Message
    ) -> LmContinuation | None:
        hints, response_id = request.provider_hints, as_text(reply.get("id"))
        stored = (hints.store, hints.extra.get("store"), reply.get("store"))
        if not response_id or False in stored or _has_other_history(request):
            return None
        covered = [*request.messages, assistant]
        return LmContinuation(
            provider=_PROVIDER,
            response_id=response_id,
            covered_messages=len(covered),
            covered_digest=self._digest(response_id, covered),
        )

    def assembler(self) -> translator.Assembler:
        return _ResponsesAssembler()


def _has_other_history(request: LmRequest) -> bool:
    return not _OTHER_HISTORY.isdisjoint(request.provider_hints.extra)


def _tool(tool: Tool) -> Json:
    return given(
        type="function",
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict,  # Always sent: this API alone takes an unsaid one for true.
    )


def _text_format(request: LmRequest) -> Json | None:
    output = request.output
    if isinstance(output, JsonSchemaOutput):
        return {"type": "json_schema", **translator.schema_fields(output)}
    return None if isinstance(output, TextOutput) else {"type": "json_object"}


def _text_of(content: object) -> str:
    pieces = (as_text(piece.get("text") or piece.get("refusal")) for piece in as_objects(content))
    return as_text(content) + "".join(pieces)


def _parts(items: list[Json]) -> Iterator[Part]:
    # A reasoning item is refused unless the items after it have their ids. Without one, ids would
    # only put something random into the next request's key.
    plain = all(item.get("type") in ("message", "function_call") for item in items)
    read = {"type", "status", "id"} if plain else {"type", "status"}
    for number, item in enumerate(items):
        kind = item.get("type")
        if kind == "message":
            if (text := _text_of(item.get("content"))) or not plain:
                yield from translator.own_fields(
                    _PROVIDER, other_fields(item, {*read, "role", "content"})
                )
                yield Text(text=text)
        elif kind == "function_call":
            own = other_fields(item, {*read, "call_id", "name", "arguments"})
            yield from translator.own_fields(_PROVIDER, own)
            yield ToolCall(
                id=as_text(item.get("call_id") or item.get("id")) or f"call_{number}",
                name=as_text(item.get("name")),
                arguments=as_arguments(item.get("arguments") or None),
            )
        else:
            thought = _text_of(item.get("content")) + _text_of(item.get("summary"))
            if kind == "reasoning" and thought:
                yield Reasoning(text=thought)
            yield Opaque(provider=_PROVIDER, data=item)


def _text_details(pieces: list[Json]) -> Json:
    """What came with the text, such as logprobs and annotations, each as one list."""
    details: dict[str, list[object]] = {}
    for piece in pieces:
        for name, value in other_fields(piece, {"type", "text", "refusal"}).items():
            details.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return details


def _finish_reason(reply: Json, assistant: Message, pieces: list[Json]) -> str:
    status = as_text(reply.get("status"))
    if status not in ("", "completed"):
        reason = as_text(as_object(reply.get("incomplete_details")).get("reason"))
        return "length" if reason == "max_output_tokens" else reason or status
    if any(piece.get("type") == "refusal" for piece in pieces):
        return "refusal"
    return "tool_calls" if assistant.tool_calls else "stop"


class _ResponsesAssembler(translator.Assembler):
    def __init__(self) -> None:
        self._done: list[tuple[int, Json]] = []
        self._response: Json = {}
        self._calls = 0
        self._call_at: dict[str, int] = {}  # By item id.
        self._with_arguments: set[int] = set()

    def feed(self, event: Json) -> Iterator[StreamEvent]:
        kind = as_text(event.get("type")).removeprefix("response.")
        delta, item = as_text(event.get("delta")), as_object(event.get("item"))
        if kind in ("output_text.delta", "refusal.delta") and delta:
            yield StreamEvent(text=delta)
        elif kind in ("reasoning_text.delta", "reasoning_summary_text.delta") and delta:
            yield StreamEvent(reasoning=delta)
        elif kind == "function_call_arguments.delta" and delta and self._calls:
            index = self._call_at.get(as_text(event.get("item_id")), self._calls - 1)
            self._with_arguments.add(index)
            yield StreamEvent(tool_call=ToolCallDelta(index=index, arguments=delta))
        elif kind in ("output_item.added", "output_item.done"):
            is_done = kind == "output_item.done"
            if is_done:
                self._done.append((as_count(event.get("output_index")), item))
            if item.get("type") == "function_call":
                yield from self._call_deltas(item, is_done)
        elif kind in ("completed", "incomplete"):
            self._response = {"status": kind, **as_object(event.get("response"))}

    def reply(self) -> Json:
        # Finished items have the whole encrypted content; the last event may have no output.
        if len(self._done) < len(as_objects(self._response.get("output"))):
            return self._response
        items = [item for _, item in sorted(self._done, key=lambda done: done[0])]
        return self._response | {"output": items}

    def _call_deltas(self, item: Json, is_done: bool) -> Iterator[StreamEvent]:
        item_id = as_text(item.get("id") or item.get("call_id"))
        if not is_done or item_id not in self._call_at:
            self._call_at[item_id] = self._calls
            call_id, name = as_text(item.get("call_id")) or item_id, as_text(item.get("name"))
            yield StreamEvent(tool_call=ToolCallDelta(index=self._calls, id=call_id, name=name))
            self._calls += 1
        index = self._call_at[item_id]
        if is_done and index not in self._with_arguments:
            arguments = as_arguments(item.get("arguments") or None)
            yield StreamEvent(tool_call=ToolCallDelta(index=index, arguments=arguments))
