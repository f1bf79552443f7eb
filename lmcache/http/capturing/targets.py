"""Which requests are caught: calls of the APIs in `wire/`, and all that goes to a model host."""

import re
from collections.abc import Iterable, Mapping

import httpx2

from lmcache.http.capturing.hooks.targets import Targets
from lmcache.wire.apis import APIS

# Each with its subdomains. A star stands for part of a name, such as a region.
_HOSTED = """
    api.openai.com openai.azure.com services.ai.azure.com inference.ai.azure.com
    models.ai.azure.com cognitiveservices.azure.com models.github.ai api.anthropic.com
    generativelanguage.googleapis.com *aiplatform.googleapis.com aiplatform.*.rep.googleapis.com
    bedrock-runtime*.*.amazonaws.com bedrock-agent-runtime*.*.amazonaws.com bedrock-mantle.*.api.aws
    runtime.sagemaker.*.amazonaws.com api.cohere.com api.cohere.ai api.mistral.ai
    codestral.mistral.ai api.groq.com api.deepseek.com api.x.ai openrouter.ai api.together.xyz
    api.together.ai api.fireworks.ai api.cerebras.ai api.perplexity.ai api.voyageai.com api.jina.ai
    api.deepinfra.com api.sambanova.ai api.moonshot.ai api.z.ai dashscope*.aliyuncs.com
    integrate.api.nvidia.com router.huggingface.co api-inference.huggingface.co
    endpoints.huggingface.cloud api.replicate.com ai-gateway.vercel.sh gateway.ai.cloudflare.com
""".split()  # noqa: SIM905
_BASE_URLS = """
    OPENAI_BASE_URL OPENAI_API_BASE AZURE_OPENAI_ENDPOINT ANTHROPIC_BASE_URL ANTHROPIC_API_URL
    ANTHROPIC_API_BASE GOOGLE_GEMINI_BASE_URL GEMINI_API_BASE AWS_ENDPOINT_URL_BEDROCK_RUNTIME
""".split()  # noqa: SIM905
_OLLAMA = r"http://(localhost|127\.0\.0\.1):11434/"


def targets_in(environment: Mapping[str, str]) -> Targets:
    """What lies under a base URL that the environment names is a model host too."""
    endings = _any(re.escape(ending) for api in APIS for ending in api.endings)
    hosted = _any(re.escape(host).replace(r"\*", "[a-z0-9-]*") for host in _HOSTED)
    named = filter(None, (_base(environment.get(name, "")) for name in _BASE_URLS))
    hosts = _any([rf"https?://([^/]*\.)?{hosted}(:[0-9]+)?/", _OLLAMA, *named])
    return Targets(calls=f"^(POST|GET) .*{endings}$", hosts=f"^[A-Z]+ {hosts}")


def _base(text: str) -> str | None:
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        return None
    path = url.raw_path.decode().partition("?")[0].rstrip("/")
    return re.escape(f"{url.scheme}://{url.netloc.decode()}{path}") + "(/|$)" if url.host else None


def _any(patterns: Iterable[str]) -> str:
    return f"({'|'.join(dict.fromkeys(patterns))})"
