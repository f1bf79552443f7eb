"""Messages and the parts they are made of."""

import base64
import json
import mimetypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    Tag,
    field_validator,
)

from lmcache.lm.frozen import JsonObject
from lmcache.lm.value import Value


def _decode_base64(data: object) -> object:
    if not isinstance(data, str):
        return data
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise ValueError(
            "give the content, as bytes or base64, not a path or URL; for a file use from_path()"
        ) from None


_Bytes = Annotated[
    bytes,
    BeforeValidator(_decode_base64),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
    Field(repr=False),
]


def _media_type(path: Path) -> str:
    guessed, _ = mimetypes.guess_type(path)
    if guessed is None:
        raise ValueError(f"cannot tell the media type of {path.name!r}; pass media_type=")
    return guessed


class Text(Value):
    type: Literal["text"] = "text"
    text: str


class Image(Value):
    """A picture, by content: what is behind a URL or a path can change under the same key."""

    type: Literal["image"] = "image"
    data: _Bytes
    media_type: str
    detail: str | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        file = Path(path)
        return cls(data=file.read_bytes(), media_type=media_type or _media_type(file))


class Document(Value):
    """A file for the model to read, such as a PDF, by content."""

    type: Literal["document"] = "document"
    data: _Bytes
    media_type: str
    name: str | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        file = Path(path)
        return cls(
            data=file.read_bytes(), media_type=media_type or _media_type(file), name=file.name
        )


class Reasoning(Value):
    """What the model showed of its thinking."""

    type: Literal["reasoning"] = "reasoning"
    text: str


class Opaque(Value):
    """An item that only `provider` understands, to be sent back to it unchanged."""

    type: Literal["opaque"] = "opaque"
    provider: str
    data: JsonObject


class ToolCall(Value):
    """`arguments` is the JSON text as the model wrote it, which may be invalid."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: str = "{}"

    @field_validator("arguments", mode="before")
    @classmethod
    def _mapping_as_text(cls, arguments: object) -> object:
        return _json_text(dict(arguments)) if isinstance(arguments, Mapping) else arguments


def _json_text(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError as error:
        raise ValueError(f"{error}; pass text or plain JSON") from None


def _text_as_part(item: object) -> object:
    return {"type": "text", "text": item} if isinstance(item, str) else item


def _simplest(parts: tuple[Any, ...]) -> object:
    """Text alone has one spelling, so that equal messages are equal values."""
    if not parts:
        return ""
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else parts


_ResultPart = Annotated[
    Text | Image | Document, Field(discriminator="type"), BeforeValidator(_text_as_part)
]


class ToolResult(Value):
    type: Literal["tool_result"] = "tool_result"
    call_id: str
    content: str | Annotated[tuple[_ResultPart, ...], AfterValidator(_simplest), Tag("parts")] = (
        Field(union_mode="left_to_right")
    )
    is_error: bool = False


Part = Text | Image | Document | Reasoning | Opaque | ToolCall | ToolResult
_TaggedPart = Annotated[Part, Field(discriminator="type"), BeforeValidator(_text_as_part)]


class Message(Value):
    """One turn. `content` is a string when the turn is text alone, else its parts in order."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[tuple[_TaggedPart, ...], AfterValidator(_simplest), Tag("parts")] = (
        Field(union_mode="left_to_right")
    )

    @classmethod
    def system(cls, text: str) -> Self:
        return cls(role="system", content=text)

    @classmethod
    def user(cls, *content: str | Part) -> Self:
        return cls._of("user", content)

    @classmethod
    def assistant(cls, *content: str | Part) -> Self:
        return cls._of("assistant", content)

    @classmethod
    def tool(cls, call_id: str, result: object, *, is_error: bool = False) -> Self:
        """What a tool returned: text, parts such as an image, or any JSON value."""
        items = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(item, Value) for item in items):
            result = items
        elif not isinstance(result, str):
            result = _json_text(result)
        part = ToolResult.model_validate(
            {"call_id": call_id, "content": result, "is_error": is_error}
        )
        return cls(role="tool", content=(part,))

    @classmethod
    def _of(cls, role: str, content: tuple[str | Part, ...]) -> Self:
        text_alone = len(content) == 1 and isinstance(content[0], str)
        return cls.model_validate({"role": role, "content": content[0] if text_alone else content})

    @property
    def parts(self) -> tuple[Part, ...]:
        if isinstance(self.content, str):
            return (Text(text=self.content),) if self.content else ()
        return self.content

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))
