"""A provider-neutral cache for language-model responses: pay once, replay exactly."""

from typing import TYPE_CHECKING

from lmcache.support.lazy import lazy_names

if TYPE_CHECKING:
    from lmcache.cache.cached_lm import CachedLm
    from lmcache.cache.engine.context import scope
    from lmcache.cache.entry import HttpResponse, LmCacheEntry
    from lmcache.cache.errors import CacheMissError, LmCacheError, LmCacheFailure
    from lmcache.cache.keys.key import LmCacheKey
    from lmcache.cache.outcome import CacheOutcome, CacheStatus
    from lmcache.cache.policy import LmCachePolicy
    from lmcache.cache.report import Report, RoleReport
    from lmcache.cache.store import CoordinatedStore, LmCacheStore, ManagedStore
    from lmcache.lm.cost import Cost, Metered
    from lmcache.lm.errors import LmError, LmProviderError
    from lmcache.lm.messages import (
        Document,
        Image,
        Message,
        Opaque,
        Reasoning,
        Text,
        ToolCall,
        ToolResult,
    )
    from lmcache.lm.protocol import Lm, StreamingLm
    from lmcache.lm.request import (
        JsonObjectOutput,
        JsonSchemaOutput,
        LmContinuation,
        LmRequest,
        ProviderHints,
        SamplingOptions,
        TextOutput,
        Tool,
    )
    from lmcache.lm.response import LmResponse, TokenUsage
    from lmcache.lm.stream import StreamEvent, ToolCallDelta
    from lmcache.providers.function import FunctionLm
    from lmcache.runtime.budget import Budget, BudgetExceededError
    from lmcache.runtime.parse import ParseError
    from lmcache.runtime.role import Role, RoleLm
    from lmcache.runtime.runtime import Runtime
    from lmcache.stores.json.store import JsonShardLmCache
    from lmcache.stores.memory import InMemoryLmCache
    from lmcache.stores.open import open_store
    from lmcache.stores.redis.store import RedisLmCache
    from lmcache.stores.sqlite.store import SqliteLmCache
    from lmcache.wire.prices import Price
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "lmcache.cache.cached_lm": "CachedLm",
            "lmcache.cache.entry": "HttpResponse LmCacheEntry",
            "lmcache.cache.errors": "CacheMissError LmCacheError LmCacheFailure",
            "lmcache.cache.keys.key": "LmCacheKey",
            "lmcache.cache.outcome": "CacheOutcome CacheStatus",
            "lmcache.cache.policy": "LmCachePolicy",
            "lmcache.cache.report": "Report RoleReport",
            "lmcache.cache.engine.context": "scope",
            "lmcache.cache.store": "CoordinatedStore LmCacheStore ManagedStore",
            "lmcache.lm.cost": "Cost Metered",
            "lmcache.lm.errors": "LmError LmProviderError",
            "lmcache.lm.messages": (
                "Document Image Message Opaque Reasoning Text ToolCall ToolResult"
            ),
            "lmcache.lm.protocol": "Lm StreamingLm",
            "lmcache.lm.request": (
                "JsonObjectOutput JsonSchemaOutput LmContinuation LmRequest ProviderHints "
                "SamplingOptions TextOutput Tool"
            ),
            "lmcache.lm.response": "LmResponse TokenUsage",
            "lmcache.lm.stream": "StreamEvent ToolCallDelta",
            "lmcache.providers.function": "FunctionLm",
            "lmcache.wire.prices": "Price",
            "lmcache.runtime.budget": "Budget BudgetExceededError",
            "lmcache.runtime.parse": "ParseError",
            "lmcache.runtime.role": "Role RoleLm",
            "lmcache.runtime.runtime": "Runtime",
            "lmcache.stores.json.store": "JsonShardLmCache",
            "lmcache.stores.memory": "InMemoryLmCache",
            "lmcache.stores.open": "open_store",
            "lmcache.stores.redis.store": "RedisLmCache",
            "lmcache.stores.sqlite.store": "SqliteLmCache",
        },
    )

__all__ = [
    "Budget",
    "BudgetExceededError",
    "CacheMissError",
    "CacheOutcome",
    "CacheStatus",
    "CachedLm",
    "CoordinatedStore",
    "Cost",
    "Document",
    "FunctionLm",
    "HttpResponse",
    "Image",
    "InMemoryLmCache",
    "JsonObjectOutput",
    "JsonSchemaOutput",
    "JsonShardLmCache",
    "Lm",
    "LmCacheEntry",
    "LmCacheError",
    "LmCacheFailure",
    "LmCacheKey",
    "LmCachePolicy",
    "LmCacheStore",
    "LmContinuation",
    "LmError",
    "LmProviderError",
    "LmRequest",
    "LmResponse",
    "ManagedStore",
    "Message",
    "Metered",
    "Opaque",
    "ParseError",
    "Price",
    "ProviderHints",
    "Reasoning",
    "RedisLmCache",
    "Report",
    "Role",
    "RoleLm",
    "RoleReport",
    "Runtime",
    "SamplingOptions",
    "SqliteLmCache",
    "StreamEvent",
    "StreamingLm",
    "Text",
    "TextOutput",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "open_store",
    "scope",
]
