"""Translates to and from Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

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
from lmcache.lm.request import JsonObjectOutput, JsonSchemaOutput, LmRequest, Tool
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent, ToolCallDelta
from lmcache.providers import translator
from lmcache.providers.messages_schema import fitted
from lmcache.providers.translator import given
from lmcache.wire.apis.messages import Messages
from lmcache.wire.fields import (
    Json,
    as_arguments,
    as_count,
    as_object,
    as_objects,
    as_text,
    joined,
    other_fields,
    read_object,
)

_PROVIDER = "anthropic"
_ROLES = {"developer": "system", "tool": "user"}
_TOOL_CHOICES = {"none": {"type": "none"}, "required": {"type": "any"}}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}
# The SDK's own bound on what can be written within its ten minutes of waiting for a reply.
_MOST_UNSTREAMED_TOKENS = 21_333


class MessagesTranslator(translator.Translator):
    api = Messages()
    title = "Messages"
    path = "/v1/messages"

    def __init__(self, default_max_tokens: int) -> None:
        self._default_max_tokens = default_max_tokens

    def body(self, request: LmRequest) -> Json:
        sampling, hints, output = request.sampling, request.provider_hints, request.output
        self.refuse_options(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            prompt_cache_key=hints.prompt_cache_key,
            store=hints.store,
        )
        if isinstance(output, JsonObjectOutput):
            raise self.cannot("JSON output with no schema", "use JsonSchemaOutput")
        config: Json = {}
        if isinstance(output, JsonSchemaOutput):
            schema = output.json_schema if output.strict else fitted(output.json_schema)
            config["format"] = {"type": "json_schema", "schema": schema}
        effort, thinking = sampling.reasoning_effort, None
        if effort == "none":
            thinking = {"type": "disabled"}
        elif effort is not None:
            config["effort"] = effort
            thinking = None if "thinking" in hints.extra else {"type": "adaptive"}
        choice = self.tool_choice(request)
        turns = self._turns(request.messages)
        system = list(takewhile(lambda turn: turn["role"] == "system", turns))
        body = given(
            model=request.model,
            max_tokens=sampling.max_output_tokens
            or hints.extra.get("max_tokens", self._default_max_tokens),
            system=_simplest([block for turn in system for block in turn["content"]]) or None,
            messages=[{**t, "content": _simplest(t["content"])} for t in turns[len(system) :]],
            stop_sequences=list(sampling.stop) or None,
            thinking=thinking,
            output_config=config or None,
            tools=[_tool(tool) for tool in request.tools] or None,
            tool_choice=choice and _TOOL_CHOICES.get(choice, {"type": "tool", "name": choice}),
            metadata=hints.metadata or None,
        )
        return translator.with_extra(body, request)

    def must_stream(self, body: Json) -> bool:
        return as_count(body.get("max_tokens")) > _MOST_UNSTREAMED_TOKENS

    def _turns(self, messages: Sequence[Message]) -> list[Json]:
        turns: list[Json] = []
        previous_role = None
        for message in messages:
            role = _ROLES.get(message.role, message.role)
            parts = list(translator.parts_to_send(message.parts, _PROVIDER))
            if message.role == "tool" and not (
                parts and all(isinstance(part, ToolResult) for part, _ in parts)
            ):
                raise self.untied_tool_message()
            blocks = [own | self._block(part, role) for part, own in parts]
            if previous_role == message.role == "tool":  # Parallel calls' results share a turn.
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
            previous_role = message.role
        return turns

    def _block(self, part: Part, role: str = "user") -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, Opaque):
            return dict(part.data)
        if isinstance(part, ToolCall) and role == "assistant":
            arguments = read_object(part.arguments or "{}")
            if arguments is None:
                raise self.cannot(
                    f"the call of {part.name!r}, whose arguments are not a JSON object",
                    "mend them or leave the call out",
                )
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        if isinstance(part, ToolResult) and role == "user":
            return given(
                type="tool_result",
                tool_use_id=part.call_id,
                content=translator.text_or_list(part.content, self._block),
                is_error=part.is_error or None,
            )
        if isinstance(part, Image) and role == "user":
            if part.detail not in (None, "auto"):
                raise self.cannot(f"an image's detail={part.detail!r}")
            return {"type": "image", "source": self._source(part)}
        if isinstance(part, Document) and role == "user":
            return given(type="document", source=self._source(part), title=part.name)
        raise self.misplaced(part, role)

    def _source(self, part: Image | Document) -> Json:
        if isinstance(part, Image) or part.media_type == "application/pdf":
            return {
                "type": "base64",
                "media_type": part.media_type,
                "data": translator.in_base64(part),
            }
        if part.media_type.startswith("text/") or part.media_type == "application/json":
            try:
                return {"type": "text", "media_type": "text/plain", "data": part.data.decode()}
            except UnicodeDecodeError:
                pass
        raise self.cannot(f"this {part.media_type} document", "give a PDF or UTF-8 text")

    def response(self, reply: Json, request: LmRequest, usage: TokenUsage) -> LmResponse:
        content, stop_reason = reply.get("content"), as_text(reply.get("stop_reason"))
        blocks = [{"type": "text", "text": content}] if as_text(content) else as_objects(content)
        assistant = Message.assistant(*_parts(blocks))
        finish_reason = _FINISH_REASONS.get(stop_reason, stop_reason or "unknown")
        if finish_reason in ("stop", "unknown") and assistant.tool_calls:
            finish_reason = "tool_calls"
        return LmResponse(
            assistant=assistant,
            usage=usage,
            finish_reason=finish_reason,
            model=as_text(reply.get("model")) or None,
            provider_response_id=as_text(reply.get("id")) or None,
            extra=other_fields(reply, {"id", "model", "type", "role", "content", "stop_reason"}),
        )

    def assembler(self) -> translator.Assembler:
        return _MessagesAssembler()


def _simplest(blocks: list[Json]) -> str | list[Json]:
    is_text_alone = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if is_text_alone and blocks[0]["type"] == "text" else blocks


def _tool(tool: Tool) -> Json:
    return given(
        name=tool.name,
        description=tool.description or None,
        input_schema=tool.parameters,
        strict=tool.strict or None,
    )


def _parts(blocks: list[Json]) -> Iterator[Part]:
    for number, block in enumerate(blocks):
        kind = block.get("type")
        if kind == "text":
            if text := as_text(block.get("text")):  # The API refuses an empty block sent back.
                yield from translator.own_fields(_PROVIDER, other_fields(block, {"type", "text"}))
                yield Text(text=text)
        elif kind == "tool_use":
            own = other_fields(block, {"type", "id", "name", "input"})
            if own.get("caller") == {"type": "direct"}:
                del own["caller"]
            yield from translator.own_fields(_PROVIDER, own)
            yield ToolCall(
                id=as_text(block.get("id")) or f"call_{number}",
                name=as_text(block.get("name")),
                arguments=as_arguments(block.get("input")),
            )
        else:
            if kind == "thinking" and (thought := as_text(block.get("thinking"))):
                yield Reasoning(text=thought)
            yield Opaque(provider=_PROVIDER, data=block)


class _MessagesAssembler(translator.Assembler):
    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, str] = {}
        self._call_at: dict[int, int] = {}

    def feed(self, event: Json) -> Iterator[StreamEvent]:
        kind, index = event.get("type"), as_count(event.get("index"))
        if kind == "message_start":
            self._update(as_object(event.get("message")))
        elif kind == "content_block_start":
            yield from self._start(index, as_object(event.get("content_block")))
        elif kind == "content_block_delta":
            yield from self._grow(index, as_object(event.get("delta")))
        elif kind == "content_block_stop" and index in self._call_at:
            if index not in self._inputs:
                whole = as_arguments(self._blocks[index].get("input"))
                yield self._arguments(index, whole)
        elif kind == "message_delta":
            self._update(as_object(event.get("delta")) | other_fields(event, {"type", "delta"}))

    def reply(self) -> Json:
        for at, text in self._inputs.items():
            # Arguments cut off by the token limit stay as the text that they were.
            parsed = read_object(text)
            self._blocks[at]["input"] = text if parsed is None else parsed
        content = as_objects(self._message.get("content"))
        content += [self._blocks[at] for at in sorted(self._blocks)]
        return {**self._message, "content": content, "usage": self._usage}

    def _update(self, fields: Json) -> None:
        self._message |= given(**fields)
        self._usage |= given(**as_object(fields.get("usage")))  # Counts are running totals.

    def _start(self, index: int, block: Json) -> Iterator[StreamEvent]:
        self._blocks[index] = block
        if block.get("type") == "tool_use":
            number = self._call_at[index] = len(self._call_at)
            call_id, name = as_text(block.get("id")) or f"call_{index}", as_text(block.get("name"))
            yield StreamEvent(tool_call=ToolCallDelta(index=number, id=call_id, name=name))
        yield from _words(block, block)

    def _grow(self, index: int, delta: Json) -> Iterator[StreamEvent]:
        kind = as_text(delta.get("type"))
        block = self._blocks.setdefault(index, {"type": kind.removesuffix("_delta")})
        if kind == "input_json_delta":
            if piece := as_text(delta.get("partial_json")):
                self._inputs[index] = joined(self._inputs.get(index), piece)
                if index in self._call_at:
                    yield self._arguments(index, piece)
        elif kind == "citations_delta":
            block["citations"] = [*as_objects(block.get("citations")), delta.get("citation")]
        else:
            is_whole = kind in ("signature_delta", "compaction_delta")
            for name, value in delta.items():
                if name != "type":
                    adds = isinstance(value, str) and not is_whole
                    block[name] = joined(block.get(name), value) if adds else value
            yield from _words(block, delta)

    def _arguments(self, index: int, text: str) -> StreamEvent:
        return StreamEvent(tool_call=ToolCallDelta(index=self._call_at[index], arguments=text))


def _words(block: Json, piece: Json) -> Iterator[StreamEvent]:
    if block.get("type") == "text" and (text := as_text(piece.get("text"))):
        yield StreamEvent(text=text)
    elif block.get("type") == "thinking" and (thought := as_text(piece.get("thinking"))):
        yield StreamEvent(reasoning=thought)
