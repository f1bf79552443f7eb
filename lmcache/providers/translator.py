"""Translates between the neutral vocabulary and an API's JSON: what the three have in common."""

import base64
import mimetypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from lmcache.lm.errors import LmError
from lmcache.lm.messages import Document, Image, Opaque, Part, Reasoning, Text, ToolResult
from lmcache.lm.request import JsonSchemaOutput, LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.lm.stream import StreamEvent
from lmcache.wire.api import Api
from lmcache.wire.fields import Json, as_object

# The data of an Opaque part that holds the provider's own fields of the part after it.
_NEXT_PART = "next_part"
# Lists in `provider_hints.extra` that add to ours, as a provider's built-in tools do.
_ADDITIVE = {"tools"}


class Assembler(ABC):
    """Rebuilds from a stream the body of a plain reply, so that one parser reads both."""

    @abstractmethod
    def feed(self, event: Json) -> Iterator[StreamEvent]:
        """Takes in one event and gives its deltas."""

    @abstractmethod
    def reply(self) -> Json:
        """The body, once the stream has finished."""


class Translator(ABC):
    """Translates between the vocabulary and one API's JSON. It does no I/O."""

    api: ClassVar[Api]
    title: ClassVar[str]
    path: ClassVar[str]
    stream_fields: ClassVar[Json] = {"stream": True}

    @abstractmethod
    def body(self, request: LmRequest) -> Json: ...

    @abstractmethod
    def response(self, reply: Json, request: LmRequest, usage: TokenUsage) -> LmResponse:
        """Of a reply that the API's reader has found to be an answer."""

    @abstractmethod
    def assembler(self) -> Assembler: ...

    def continued_body(self, request: LmRequest) -> Json | None:
        """A shorter body that asks the same, if the provider still holds the earlier turns."""
        return None

    def confirms_continuation(self, reply: Json) -> bool:
        """Whether a reply to a continued body, or its first event, took in the earlier turns."""
        return False

    def must_stream(self, body: Json) -> bool:
        return False

    def cannot(self, what: str, remedy: str = "leave it out") -> LmError:
        return LmError(f"the {self.title} API cannot express {what}; {remedy}")

    def refuse_options(self, **options: object) -> None:
        for name, value in options.items():
            if value is not None:
                raise self.cannot(
                    f"{name}={value!r}",
                    "leave it unset, or put it in provider_hints.extra if your server takes it",
                )

    def misplaced(self, part: Part, role: str) -> LmError:
        return self.cannot(
            f"a part of type {part.type!r} in a message of role {role!r}", "move it or leave it out"
        )

    def untied_tool_message(self) -> LmError:
        return self.cannot("a tool message with no call id", "use Message.tool(call_id, result)")

    def tool_choice(self, request: LmRequest) -> str | None:
        """The tool choice, or None where it goes without saying."""
        if request.tool_choice == "required" and not request.tools:
            raise self.cannot('tool_choice="required" with no tools', "give it some")
        has_tools = request.tools or request.provider_hints.extra.get("tools")
        return request.tool_choice if has_tools and request.tool_choice != "auto" else None


def given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def with_extra(body: Json, request: LmRequest) -> Json:
    extra = request.provider_hints.extra
    for name in ("stream", "background"):
        if extra.get(name):
            raise LmError(
                f"provider_hints.extra[{name!r}] changes how the answer is delivered; "
                "leave it out, and call complete() or stream()"
            )
    return _merged(body, extra, "provider_hints.extra")


def _merged(body: Json, extra: Mapping[str, Any], path: str) -> Json:
    merged = dict(body)
    for name, value in extra.items():
        ours = merged.setdefault(name, value)
        if name not in body:
            continue
        if isinstance(ours, dict) and isinstance(value, dict):
            merged[name] = _merged(ours, value, f"{path}[{name!r}]")
        elif name in _ADDITIVE and isinstance(value, list):
            merged[name] = [*ours, *value]
        elif ours != value:
            raise LmError(f"{path}[{name!r}] contradicts the request; set it in one place")
    return merged


def own_fields(provider: str, fields: Json) -> list[Part]:
    """Goes before a part to carry the provider's own fields of it to the next turn."""
    return [Opaque(provider=provider, data={_NEXT_PART: fields})] if fields else []


def parts_to_send(parts: Iterable[Part], provider: str) -> Iterator[tuple[Part, Json]]:
    """Each part with its `own_fields`, less those that mean nothing to `provider`.

    Reasoning is for people: what a provider wants back of it is in an Opaque part.
    """
    fields: Json = {}
    for part in parts:
        if isinstance(part, Reasoning) or (isinstance(part, Opaque) and part.provider != provider):
            continue
        if isinstance(part, Opaque) and part.data.keys() == {_NEXT_PART}:
            fields = as_object(part.data[_NEXT_PART])
        else:
            yield part, fields
            fields = {}


def flagged_content(result: ToolResult) -> str | tuple[Text | Image | Document, ...]:
    """A tool's result for an API with no error flag, where the text has to say it."""
    if not result.is_error:
        return result.content
    if isinstance(result.content, str):
        return f"Error: {result.content}"
    return (Text(text="Error:"), *result.content)


def text_or_list(parts: str | Sequence[Part], encode: Callable[[Part], Json]) -> str | list[Json]:
    """Text alone is sent as a string, the one form that every server takes."""
    if isinstance(parts, str):
        return parts
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [encode(part) for part in parts] or ""


def schema_fields(output: JsonSchemaOutput) -> Json:
    return {"name": output.name, "schema": output.json_schema, "strict": output.strict}


def in_base64(part: Image | Document) -> str:
    return base64.b64encode(part.data).decode()


def data_url(part: Image | Document) -> str:
    return f"data:{part.media_type};base64,{in_base64(part)}"


def file_fields(document: Document) -> Json:
    name = document.name or f"document{mimetypes.guess_extension(document.media_type) or ''}"
    return {"filename": name, "file_data": data_url(document)}
