"""Anthropic, and every server that speaks its Messages API."""

from typing import TYPE_CHECKING

from lmcache.providers.adapter import SdkLm
from lmcache.providers.messages import MessagesTranslator
from lmcache.providers.sdk import ClientFactory, Sdk, fingerprint_of

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_SDK = Sdk(
    name="anthropic",
    client_class="AsyncAnthropic",
    hosted_url="https://api.anthropic.com",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    call_options={},
)


class AnthropicLm(SdkLm):
    """A model behind the Messages API.

    The endpoint is `base_url`, else that of `client`, else ANTHROPIC_BASE_URL, else Anthropic's.
    The API requires a token limit: a request with none gets `default_max_tokens`. Change `revision`
    when new weights appear behind an old model name. Set retries and timeouts on `client`.
    """

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        revision: str = "",
        client: "AsyncAnthropic | None" = None,
        *,
        default_max_tokens: int = 4096,
    ) -> None:
        if type(default_max_tokens) is not int or default_max_tokens < 1:
            raise ValueError(
                f"default_max_tokens is {default_max_tokens!r}; give a whole number from 1 up"
            )
        factory = ClientFactory(_SDK, base_url, api_key, client)
        fingerprint = fingerprint_of(
            _SDK, "messages", factory.endpoint, revision, max_tokens=default_max_tokens
        )
        super().__init__(_SDK.name, MessagesTranslator(default_max_tokens), factory, fingerprint)
