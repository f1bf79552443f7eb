"""A schema that is not strict is fitted to the subset that the Messages API takes."""

from datetime import date

import anthropic
import pytest
from pydantic import BaseModel, Field

from lmcache import JsonSchemaOutput, LmError
from tests.loopback import recorded
from tests.providers.helpers import adapter, ask


class Step(BaseModel):
    pattern: str = Field(pattern="^a", description="A word.")
    day: date | None


class Verdict(BaseModel):
    score: int = Field(ge=1, le=5)
    steps: list[Step] = Field(min_length=2)


class Tallies(BaseModel):
    counts: list[dict[str, int]]


async def sent_schema(server, kind, **options):
    server.script(recorded)
    output = JsonSchemaOutput(json_schema=kind.model_json_schema(), **options)
    await adapter("messages", server.url).complete(ask(output=output))
    return server.requests[0].json["output_config"]["format"]["schema"]


def undescribed(schema):
    if isinstance(schema, dict):
        return {key: undescribed(each) for key, each in schema.items() if key != "description"}
    return [undescribed(each) for each in schema] if isinstance(schema, list) else schema


async def test_it_has_the_shape_that_the_sdk_would_send(server):
    sent = await sent_schema(server, Verdict)
    assert undescribed(sent) == undescribed(anthropic.transform_schema(Verdict))
    assert list(sent["properties"]) == ["score", "steps"]


async def test_the_model_is_still_told_the_limits(server):
    sent = await sent_schema(server, Verdict)
    assert sent["properties"]["score"]["description"] == '{"maximum": 5, "minimum": 1}'
    word = sent["$defs"]["Step"]["properties"]["pattern"]
    assert word["description"] == 'A word.\n\n{"pattern": "^a"}'


async def test_a_strict_schema_is_sent_as_written(server):
    assert await sent_schema(server, Verdict, strict=True) == Verdict.model_json_schema()


async def test_an_object_with_free_keys_is_refused_before_any_call(server):
    with pytest.raises(LmError, match=r"free keys at schema\.counts\[\]"):
        await sent_schema(server, Tallies)
    assert not server.requests
