"""What Amazon Bedrock's APIs have in common."""

import re
from urllib.parse import unquote

from lmcache.lm.response import TokenUsage
from lmcache.wire.api import Api, ApiRequest
from lmcache.wire.fields import Json, as_count, as_object
from lmcache.wire.framing.aws import AwsEvents

_UNVERSIONED_PROMPT = re.compile(r":prompt/\w+$")


class Bedrock(Api):
    """An API at `/model/{model}/{action}`, whose streams have actions of their own."""

    provider = "aws"
    within = "/model/"
    framing = AwsEvents
    reply_headers = ("x-amzn-requestid", "x-amzn-bedrock-")

    def model(self, request: ApiRequest) -> str:
        return unquote(request.path.partition(self.within)[2].rpartition("/")[0])

    def streams(self, request: ApiRequest) -> bool:
        return request.path.endswith("-stream")

    def bypass(self, request: ApiRequest) -> str | None:
        guardrail = as_object(request.body.get("guardrailConfig")).get("guardrailVersion")
        if "DRAFT" in (guardrail, request.headers.get("x-amzn-bedrock-guardrailversion")):
            return "state on the server: draft guardrail"
        if _UNVERSIONED_PROMPT.search(self.model(request)):
            return "state on the server: prompt with no version"
        return super().bypass(request)


def bedrock_usage(usage: Json) -> TokenUsage:
    """Reads a usage object as Converse gives it. Its input count leaves out the cached tokens."""
    read = as_count(usage.get("cacheReadInputTokens"))
    written = as_count(usage.get("cacheWriteInputTokens"))
    return TokenUsage(
        input_tokens=as_count(usage.get("inputTokens")) + read + written,
        output_tokens=as_count(usage.get("outputTokens")),
        cached_input_tokens=read,
        cache_write_tokens=written,
    )
