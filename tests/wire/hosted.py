"""One scripted reply from a hosted provider, taken in by each way in. Nothing is dialled."""

import json
from typing import NamedTuple

import httpx2

from lmcache import InMemoryLmCache, Role, Runtime
from lmcache.http import CachingTransport
from lmcache.providers import AnthropicLm, OpenAiLm

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages"}


class Hosted(NamedTuple):
    """`reply` is a plain reply, or the list of a stream's events."""

    api: str
    root: str
    asked: str
    reply: dict | list

    def transport(self):
        def answer(request):
            if isinstance(self.reply, dict):
                return httpx2.Response(200, json=self.reply)
            events = "".join(f"data: {json.dumps(each)}\n\n" for each in self.reply)
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, content=f"{events}data: [DONE]\n\n")

        return httpx2.MockTransport(answer)

    def client(self, **options):
        """A plain client whose `.cache` is its transport."""
        cache = CachingTransport(InMemoryLmCache(), transport=self.transport(), **options)
        client = httpx2.Client(transport=cache)
        client.cache = cache
        return client

    def post(self, client, prompt="Hi"):
        if self.api == "gemini":
            url = f"{self.root}/models/{self.asked}:generateContent"
            return client.post(url, json={"contents": [{"parts": [{"text": prompt}]}]})
        turns = [{"role": "user", "content": prompt}]
        body = {"model": self.asked, "input" if self.api == "responses" else "messages": turns}
        body |= {"max_tokens": 9, "stream": isinstance(self.reply, list)}
        return client.post(self.root + PATHS[self.api], json=body)

    def spent_by_transport(self, **options):
        with self.client(**options) as client:
            self.post(client).raise_for_status()
            return client.cache.report().total.spent

    def lm(self):
        import anthropic
        import openai

        pool = httpx2.AsyncClient(transport=self.transport())
        options = {"base_url": self.root, "api_key": "dummy", "http_client": pool}
        if self.api == "messages":
            return AnthropicLm(client=anthropic.AsyncAnthropic(**options))
        return OpenAiLm(client=openai.AsyncOpenAI(**options), api=self.api)

    async def spent_by_role(self, **options):
        roles = {"only": Role(self.lm(), self.asked)}
        async with Runtime(roles, store=InMemoryLmCache(), **options) as run:
            if isinstance(self.reply, dict):
                await run["only"].complete("Hi")
            else:
                assert [event async for event in run["only"].stream("Hi")]
        return run.report().total.spent

    async def spent(self, **options):
        """Input tokens, output tokens and dollars, on which a role and the transport agree."""
        costs = [self.spent_by_transport(**options)]
        if self.api != "gemini":
            costs.append(await self.spent_by_role(**options))
        (agreed,) = {(cost.input_tokens, cost.output_tokens, cost.usd) for cost in costs}
        return agreed


def chat(asked, answered=None, root=OPENAI, *, usage={}, **fields):  # noqa: B006
    choice = {"index": 0, "message": {"content": "Hello"}, "finish_reason": "stop"}
    counts = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    reply = {"model": answered or asked, "choices": [choice], "usage": counts}
    return Hosted("chat", root, asked, reply | fields)


def chat_stream(asked, root, **in_last_chunk):
    first = {"model": asked, "choices": [{"index": 0, "delta": {"content": "Hello"}}]}
    last = {"model": asked, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    return Hosted("chat", root, asked, [first, last | in_last_chunk])


def responses(asked, *calls, **fields):
    text = {"type": "output_text", "text": "Hello"}
    output = [*calls, {"type": "message", "role": "assistant", "content": [text]}]
    usage = {"input_tokens": 1000, "output_tokens": 100}
    reply = {"id": "resp_1", "model": asked, "status": "completed", "output": output}
    return Hosted("responses", OPENAI, asked, reply | {"usage": usage} | fields)


def messages(asked, **usage):
    reply = {"model": asked, "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    counts = {"input_tokens": 1000, "output_tokens": 100} | usage
    return Hosted("messages", ANTHROPIC, asked, reply | {"usage": counts})


def gemini(asked, candidate={}, **usage):  # noqa: B006
    whole = {"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"} | candidate
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | usage
    reply = {"modelVersion": asked, "candidates": [whole], "usageMetadata": counts}
    return Hosted("gemini", GOOGLE, asked, reply)
