"""What a store's fault does to a call."""

import logging
import time
import weakref
from typing import Any

from lmcache.cache.backend import Backend
from lmcache.cache.engine.call import Call
from lmcache.cache.errors import LmCacheFailure, describe
from lmcache.cache.policy import CACHE_ONLY
from lmcache.lm.cost import Metered
from lmcache.support.process import LOCK

logger = logging.getLogger("lmcache")

_QUIET_SECONDS = 60
_logged_at: weakref.WeakKeyDictionary[Backend, dict[type, float]] = weakref.WeakKeyDictionary()


def store_failed(call: Call, error: Exception, result: Metered[Any] | None = None) -> None:
    """Counts the fault, and raises it or logs it. `result` is the paid answer, if there is one."""
    call.store_is_down = True
    call.event.store_faults += 1
    if call.engine.on_error == "raise" or call.event.policy is CACHE_ONLY:
        raise LmCacheFailure(f"the cache failed: {describe(error)}", result=result) from error
    log_fault(call.engine.backend, error)


def log_fault(backend: Backend, error: Exception) -> None:
    """Logs each kind of fault at most once a minute. The report counts them all."""
    now = time.monotonic()
    with LOCK:
        logged_at = _logged_at.setdefault(backend, {})
        if now - logged_at.get(type(error), now - _QUIET_SECONDS) < _QUIET_SECONDS:
            return
        logged_at[type(error)] = now
    logger.warning("cache fault, and the call goes on: %s", describe(error))
