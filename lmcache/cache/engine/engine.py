"""The engine: a store, a policy and those who listen. `path.py` runs a call with one."""

import json
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.age_order import AgeOrder
from lmcache.cache.engine.context import CallContext, call_context
from lmcache.cache.engine.events import Listener
from lmcache.cache.engine.in_flight import InFlight
from lmcache.cache.engine.ledger import Ledger
from lmcache.cache.engine.order import CallOrder
from lmcache.cache.engine.question import Meter, Question
from lmcache.cache.engine.samples import RepeatCounter, numbering_of
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey, finish_key
from lmcache.cache.masks.chains import Chains
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.cache.masks.earlier import EarlierEntries
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.policy import CACHE_ONLY, NEVER, READ_WRITE, REFRESH, WRITES, LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore

OnError = Literal["warn", "raise"]
Repeats = Literal["same", "distinct"]


@dataclass(eq=False)
class Engine:
    """The store, policy, budget and listeners that calls share. The steps are in `path.py`.

    A copy from `dataclasses.replace`, as each role has, shares all but its count of repeats.
    `forced` is a policy that nothing overrides: that of a run which is offline, or has no cache.
    """

    store: LmCacheStore
    policy: LmCachePolicy = READ_WRITE
    _: KW_ONLY
    forced: LmCachePolicy | None = None
    on_error: OnError = "warn"
    namespace: str = ""
    repeats: Repeats = "same"
    role: str | None = None
    meter: Meter | None = None
    limiter: Limiter | None = None
    ledger: Ledger = field(default_factory=Ledger)
    listeners: list[Listener] = field(default_factory=list)
    in_flight: InFlight = field(default_factory=InFlight)
    order: CallOrder | None = None
    has_default_store: bool = False  # Its code named none.
    masks: Masks = NO_MASKS
    chains: Chains = field(default_factory=Chains)
    earlier: EarlierEntries = field(default_factory=EarlierEntries)

    def __post_init__(self) -> None:
        if self.on_error not in ("warn", "raise"):
            raise ValueError(f'on_error is {self.on_error!r}; use "warn" or "raise"')
        if self.repeats not in ("same", "distinct"):
            raise ValueError(f'repeats is {self.repeats!r}; use "same" or "distinct"')
        if not isinstance(self.namespace, str):
            raise ValueError(f"namespace is {self.namespace!r}; give it as text")
        LmCacheEntry.model_rebuild()  # Or the first call would hold its event loop for that.
        self.backend = backend_of(self.store)
        self.counter = RepeatCounter() if self.repeats == "distinct" else None
        if self.counter and not self.order:
            self.order = AgeOrder()

    def report(self) -> Report:
        report = self.ledger.report(self.backend.location, self.policy)
        return self.order.annotated(report) if self.order else report

    def acting(self) -> "Engine":
        """The engine that runs its next call: itself, unless a test has one stand in for it."""
        return stand_ins[-1](self) if stand_ins and self.has_default_store else self

    def policy_in(self, context: CallContext, asked: LmCachePolicy | str | None) -> LmCachePolicy:
        policy = (context.policy or self.policy) if asked is None else LmCachePolicy(asked)
        if self.forced:
            return self.forced
        if context.outer and policy is not CACHE_ONLY:
            outer = context.outer[-1].policy
            if outer in (NEVER, REFRESH):
                return outer if policy in WRITES else NEVER
        return policy

    def namespace_in(self, context: CallContext) -> str:
        """An outer cache's namespace holds inside it too."""
        outer = context.outer[-1].namespace if context.outer else ""
        if not outer or outer == self.namespace:
            return self.namespace
        return json.dumps([outer, self.namespace]) if self.namespace else outer

    def key_for(self, question: Question) -> LmCacheKey:
        """The key that the next such call would use."""
        context = call_context.get()
        namespace = self.namespace_in(context)
        draft = question.draft(namespace)
        if masked := question.masked(self.masks, self.chains):
            draft = question.masked_draft(masked, namespace)
        first, step = numbering_of(question, context)
        repeat = self.counter.peek(finish_key(draft.copy(), first)) if self.counter and step else 0
        return finish_key(draft, first + repeat * step)


stand_ins: list[Callable[[Engine], Engine]] = []
"""Asked at each call, since an engine that an import or a fixture builds outlives any test."""
