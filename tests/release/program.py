"""A user's program, whose answers the fixtures hold. It must replay in every later release."""

import httpx2
from pydantic import BaseModel

from lmcache import (
    CachedLm,
    Document,
    Image,
    JsonSchemaOutput,
    LmRequest,
    Message,
    ParseError,
    Role,
    Runtime,
    Tool,
    ToolCall,
)
from lmcache.http import CachingTransport
from lmcache.providers import AnthropicLm, OpenAiLm

CITY = {"type": "object", "properties": {"city": {"type": "string"}, "day": {"type": "integer"}}}
HELLO = [Message.system("Be brief."), Message.user("Hello")]
AGENT = [
    Message.user(
        "Where is this? naïve 😀 \ud83d",
        Image(data=b"\x89PNG", media_type="image/png"),
        Document(data=b"%PDF", media_type="application/pdf", name="map.pdf"),
    ),
    Message.assistant("Looking.", ToolCall(id="a", name="weather", arguments={"city": "Paris"})),
    Message.tool("a", {"sky": "clear"}),
]
REQUESTS = {
    "text": LmRequest(model="m", messages=HELLO, sampling={"temperature": 0.2, "stop": ["."]}),
    "sample": LmRequest(model="m", messages=HELLO, sample=3),
    "agent": LmRequest(
        model="m",
        messages=AGENT,
        tools=[Tool(name="weather", description="The weather. " * 20, parameters=CITY)],
        output=JsonSchemaOutput(json_schema=CITY),
        provider_hints={"extra": {"mcp": {"authorization_token": "not-a-real-token"}}},
    ),
}
ADAPTERS = {
    "chat": lambda: OpenAiLm(),
    "responses": lambda: OpenAiLm("http://localhost:8000/v1", api="responses", revision="2"),
    "messages": lambda: AnthropicLm(),
}
NAMESPACES = {"messages": "tenant"}
USER = [{"role": "user", "content": "Hello"}]
POSTS = {
    "/v1/chat/completions": {"model": "m", "messages": USER, "temperature": 0.5},
    "/v1/messages": {"model": "m", "messages": USER, "max_tokens": 9, "stream": True},
}


class Verdict(BaseModel):
    correct: bool


def no_network(request):
    raise AssertionError(f"{request.url} was called")


async def run(store, policy, answering=lambda adapter: adapter, upstream=no_network):
    """What each call gave, as text. A recording stands in for the adapters and the network."""
    seen = {}
    for name, adapter in ADAPTERS.items():
        lm = CachedLm(answering(adapter()), store, policy, namespace=NAMESPACES.get(name, ""))
        for case, request in REQUESTS.items() if name == "chat" else [("text", REQUESTS["text"])]:
            response = (await lm.complete(request)).value
            parts = [part.model_dump() for part in response.assistant.parts]
            seen[f"{name} {case}"] = ascii([parts, response.usage.output_tokens, response.extra])
    roles = {"judge": Role(answering(OpenAiLm()), "m", system="Grade it.")}
    judge = Runtime(roles, store=store, policy=policy)["judge"]
    seen["parsed"] = ascii((await judge.parse("valid", Verdict)).value.correct)
    try:
        await judge.parse("never valid", Verdict)
    except ParseError as error:
        seen["fallback"] = error.text
    transport = CachingTransport(store, policy, transport=httpx2.MockTransport(upstream))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost:8000") as client:
        for path, body in POSTS.items():
            reply = await client.post(path, json=body, headers={"anthropic-version": "2023-06-01"})
            seen[path] = reply.raise_for_status().text
    return seen
