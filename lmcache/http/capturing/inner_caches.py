"""A run's account of the caches inside it, such as a `Runtime`, which store their own answers."""

from typing import NamedTuple, cast

from lmcache.cache.engine.enclosing import Outcome
from lmcache.cache.engine.engine import Engine
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.question import Question
from lmcache.cache.errors import CacheMissError
from lmcache.cache.outcome import CacheStatus
from lmcache.http.transport import CachingTransport
from lmcache.lm.cost import Cost
from lmcache.lm.errors import LmError
from lmcache.runs.active import ActiveRun


class _Asked(NamedTuple):
    """All that a ledger reads of a question."""

    model: str


class InnerCaches:
    """Their live calls go through `transport`, under the run's policy and budget.

    The run's report has what those spent. All else is in the outcomes that the caches tell of.
    """

    def __init__(self, run: Engine) -> None:
        self._run = run
        passing_on = Engine(
            run.store,
            run.policy,
            forced=run.forced,
            namespace=run.namespace,
            meter=run.meter,
            in_flight=run.in_flight,
            listeners=[run.ledger.count_spending],
        )
        self.transport = CachingTransport._over(passing_on)

    def count(self, told: Outcome) -> None:
        run, asked = self._run, cast(Question, _Asked(told["model"]))
        status, saved = CacheStatus(told["status"]), Cost.model_validate(told["saved"])
        event = CallEvent(asked, run.store, run.policy, told["role"], status, Cost.zero(), saved)
        event.reason = told["reason"]
        if told["has_failed"]:
            event.error = CacheMissError(told["refusal"]) if told["refusal"] else LmError()
        run.ledger.count(event)
        if isinstance(run.order, ActiveRun):
            run.order.heard(told)
