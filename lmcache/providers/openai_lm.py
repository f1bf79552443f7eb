"""OpenAI, and every server that speaks one of its two APIs."""

from typing import TYPE_CHECKING, Literal

from lmcache.providers.adapter import SdkLm
from lmcache.providers.chat import ChatTranslator
from lmcache.providers.responses import ResponsesTranslator
from lmcache.providers.sdk import ClientFactory, Sdk, fingerprint_of

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_SDK = Sdk(
    name="openai",
    client_class="AsyncOpenAI",
    hosted_url="https://api.openai.com/v1",
    key_variables=("OPENAI_API_KEY",),
    call_options={"security": {"bearer_auth": True}},  # Never the admin key.
)


class OpenAiLm(SdkLm):
    """A model behind Chat Completions or Responses.

    The endpoint is `base_url`, else that of `client`, else OPENAI_BASE_URL, else OpenAI's. Change
    `revision` when new weights appear behind an old model name. Set retries and timeouts on
    `client`.
    """

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] = "chat",
        revision: str = "",
        client: "AsyncOpenAI | None" = None,
    ) -> None:
        if api not in ("chat", "responses"):
            raise ValueError(f'api {api!r} is unknown; use "chat" or "responses"')
        factory = ClientFactory(_SDK, base_url, api_key, client)
        fingerprint = fingerprint_of(_SDK, api, factory.endpoint, revision)
        translator = (
            ChatTranslator(factory.endpoint.host)
            if api == "chat"
            else ResponsesTranslator(fingerprint)
        )
        super().__init__(_SDK.name, translator, factory, fingerprint)
