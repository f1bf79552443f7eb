"""Any sequence of policies, time and faults agrees with a plain dictionary."""

import asyncio
import errno
import itertools
import time
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from lmcache import (
    CachedLm,
    CacheMissError,
    LmCacheFailure,
    LmProviderError,
    manage,
    open_store,
)
from lmcache.cache.engine import unwritten
from lmcache.testing import ScriptedLm
from tests.helpers import ask
from tests.reliability.helpers import first_half, leftovers, rewrite_entry

TTL_DAYS = 10
DAMAGED = object()
prompts = st.sampled_from("ab")
policies = st.sampled_from(["read-write"] * 3 + ["read-only", "cache-only", "refresh", "never"])
faults = st.sampled_from([None] * 4 + ["read", "write", "provider", "rejected"])


class Model:
    """What a call should do, as (how it ends, its answer, whether it is live, whether a fault)."""

    def __init__(self):
        self.entries, self.day = {}, 0

    def live_answer(self, prompt):
        answer, written = self.entries.get(prompt, (DAMAGED, 0))
        return answer if answer is not DAMAGED and self.day - written < TTL_DAYS else None

    def call(self, prompt, policy, fault, fresh):
        faulted = False
        if policy in ("read-write", "read-only", "cache-only"):
            if fault != "read" and (stored := self.live_answer(prompt)):
                return "hit", stored, False, False
            faulted = fault == "read" or self.entries.get(prompt, [None])[0] is DAMAGED
        if policy == "cache-only":
            return LmCacheFailure if fault == "read" else CacheMissError, None, False, faulted
        if fault == "provider":
            return LmProviderError, None, True, faulted
        if policy in ("read-write", "refresh") and fault != "rejected":
            faulted |= fault == "write"  # It is written when the fault is over.
            if policy == "read-write" and (first := self.live_answer(prompt)):
                fresh = first
            else:
                self.entries[prompt] = (fresh, self.day)
        return (
            {"never": "bypassed", "refresh": "refreshed"}.get(policy, "miss"),
            fresh,
            True,
            faulted,
        )


def fail(*arguments):
    raise OSError(errno.EIO, "Input/output error")


class Machine(RuleBasedStateMachine):
    def __init__(self, location):
        super().__init__()
        self.location, self.model = location, Model()
        self.numbers, self.runner = itertools.count(), asyncio.Runner()
        self.patch = pytest.MonkeyPatch()
        now = time.time
        self.patch.setattr(time, "time", lambda: now() + self.model.day * 86400)
        self.restart()
        keyed = CachedLm(ScriptedLm([]), self.store)
        self.keys = {prompt: keyed.key_for(ask(prompt)) for prompt in "ab"}
        self.clear()

    def teardown(self):
        self.runner.close()
        self.patch.undo()

    @rule()
    def restart(self):
        self.store = open_store(self.location, ttl=timedelta(days=TTL_DAYS))

    @rule(prompt=prompts, policy=policies, fault=faults, way=st.sampled_from(["plain", "stream"]))
    def call(self, prompt, policy, fault, way):
        fresh = f"{'rejected' if fault == 'rejected' else 'answer'} {next(self.numbers)}"
        provider = ScriptedLm([LmProviderError("down") if fault == "provider" else fresh])
        with pytest.MonkeyPatch.context() as patch:
            if fault == "read":
                patch.setattr(self.store._backend, "lookup", fail)
            if fault == "write":
                save = "_commit" if self.location.endswith(".sqlite") else "save"
                save = "_save_all" if "://" in self.location else save
                patch.setattr(self.store._backend, save, fail)
            lm = CachedLm(provider, self.store, policy, accept=lambda r: "rejected" not in r.text)
            ending = self.runner.run(ending_of(lm, ask(prompt), way))
        self.runner.run(unwritten.flush(self.store._backend))
        seen = (*ending, bool(provider.requests), bool(lm.report().total.store_faults))
        assert seen == self.model.call(prompt, policy, fault, fresh)
        self.endings[seen[0]] += 1

    @rule(days=st.sampled_from([1, TTL_DAYS - 1, TTL_DAYS]))
    def wait(self, days):
        self.model.day += days

    @rule(prompt=prompts)
    def damage(self, prompt):
        if self.model.entries.get(prompt, [DAMAGED])[0] is not DAMAGED:
            rewrite_entry(self.location, self.keys[prompt], first_half)
            self.model.entries[prompt] = (DAMAGED, 0)

    @rule(prompt=prompts)
    def delete(self, prompt):
        was_there = self.model.entries.pop(prompt, None) is not None
        assert self.runner.run(self.store.delete(self.keys[prompt])) == was_there

    @rule()
    def clear(self):
        self.runner.run(manage.clear(self.store))
        self.model.entries.clear()

    @invariant()
    def holds_what_the_model_does(self):
        for prompt in "ab":
            entry = self.runner.run(self.store.get(self.keys[prompt]))
            assert (entry and entry.response.text) == self.model.live_answer(prompt)
        assert leftovers(self.location) == []


async def ending_of(lm, request, way):
    try:
        if way == "stream":
            result = [event async for event in lm.stream(request)][-1].metered
        else:
            result = await lm.complete(request)
    except (CacheMissError, LmCacheFailure, LmProviderError) as error:
        return type(error), None
    return result.cache.status, result.value.text


def test_a_cache_agrees_with_a_dictionary(location):
    CachedLm(ScriptedLm(["makes the store"]), open_store(location)).complete_sync(ask())
    Machine.endings = Counter()
    options = settings(max_examples=10, stateful_step_count=30)
    run_state_machine_as_test(lambda: Machine(location), settings=options)
    assert {"hit", "miss", "refreshed", "bypassed", CacheMissError} <= set(Machine.endings)
