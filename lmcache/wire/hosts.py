"""The hosts that serve models. Offline, nothing goes to one, even in an API that is not cached."""

import re

# Each with its subdomains. A star stands for part of a name, such as a region.
_HOSTED = """
    api.openai.com openai.azure.com services.ai.azure.com inference.ai.azure.com
    models.ai.azure.com cognitiveservices.azure.com models.github.ai api.anthropic.com
    generativelanguage.googleapis.com *aiplatform.googleapis.com aiplatform.*.rep.googleapis.com
    claude.googleapis.com bedrock-runtime*.*.amazonaws.com bedrock-agent-runtime*.*.amazonaws.com
    bedrock-runtime.*.vpce.amazonaws.com bedrock-mantle.*.api.aws runtime.sagemaker.*.amazonaws.com
    api.cohere.com api.cohere.ai api.mistral.ai codestral.mistral.ai api.groq.com api.deepseek.com
    api.x.ai openrouter.ai api.together.xyz api.together.ai api.fireworks.ai api.cerebras.ai
    api.perplexity.ai api.voyageai.com api.jina.ai api.deepinfra.com api.sambanova.ai
    api.moonshot.ai api.moonshot.cn api.z.ai open.bigmodel.cn dashscope*.aliyuncs.com
    api.minimax.io api.novita.ai inference.baseten.co api.githubcopilot.com api.elevenlabs.io
    integrate.api.nvidia.com router.huggingface.co api-inference.huggingface.co
    endpoints.huggingface.cloud api.replicate.com ai-gateway.vercel.sh gateway.ai.cloudflare.com
""".split()  # noqa: SIM905
_NAMES = "|".join(re.escape(host).replace(r"\*", "[a-z0-9-]*") for host in _HOSTED)
_OLLAMA = r"http://(localhost|127\.0\.0\.1):11434/|https://ollama\.com/(api|v1)/"

MODEL_HOSTS = rf"(https?://([^/]*\.)?({_NAMES})(:[0-9]+)?/|{_OLLAMA})"
"""A pattern for the start of a URL at one of them, which JavaScript can read too."""
