"""`Runtime`: named roles over one store, one budget and one report."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Self

from lmcache.cache.engine.engine import Engine, OnError
from lmcache.cache.engine.ledger import Ledger
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.policy import NEVER, LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.runtime.budget import Budget, BudgetMeter
from lmcache.runtime.role import Role, RoleLm
from lmcache.runtime.run_dir import RunDir
from lmcache.runtime.settings import load_settings
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike, absolute
from lmcache.stores.sqlite.store import FILE_NAME
from lmcache.wire.prices import Price

logger = logging.getLogger("lmcache")


class Runtime:
    """`store` is a store, or its name as in the settings. `prices` are by model name.

    `run_dir` keeps the run's cache (unless `store` is given), its roles and its report.
    """

    def __init__(
        self,
        roles: Mapping[str, Role],
        *,
        store: LmCacheStore | PathLike | None = None,
        run_dir: PathLike | None = None,
        policy: LmCachePolicy | str | None = None,
        enabled: bool | None = None,
        budget: Budget | None = None,
        prices: Mapping[str, Price] | None = None,
        namespace: str = "",
        on_error: OnError = "warn",
        allow_role_changes: bool = False,
    ) -> None:
        _check_roles(roles)
        settings = load_settings(policy=policy, enabled=enabled)
        folder = None if run_dir is None else absolute(run_dir)
        self._store = settings.open(folder / FILE_NAME if folder and store is None else store)
        self._owns_store = store is None or isinstance(store, str | os.PathLike)
        self._ledger = Ledger()
        meter = BudgetMeter(budget, prices)
        self._roles: dict[str, RoleLm] = {}
        for name, role in roles.items():
            engine = Engine(
                self._store,
                role.policy or settings.policy,
                on_error=on_error,
                namespace=namespace,
                repeats=role.repeats,
                forced=settings.forced,
                role=name,
                ledger=self._ledger,
                meter=meter,
                limiter=None if role.max_concurrency is None else Limiter(role.max_concurrency),
            )
            self._roles[name] = RoleLm(name, role, engine)
            self._ledger.tally(name)  # A role that made no call is in the report too.
        self._run_dir = None
        if folder and settings.forced is not NEVER:
            identities = {
                name: {"fingerprint": role.lm.fingerprint(), "model": role.model}
                for name, role in roles.items()
            }
            self._run_dir = RunDir(folder, identities, allow_role_changes)
            _try_to_write(self._run_dir.write_roles)

    def __getitem__(self, name: str) -> RoleLm:
        if name not in self._roles:
            raise KeyError(f"no role is named {name!r}; this run has {', '.join(self._roles)}")
        return self._roles[name]

    @property
    def store(self) -> LmCacheStore:
        return self._store

    def report(self) -> Report:
        return self._ledger.report()

    async def aclose(self) -> None:
        """Writes the report to `run_dir`, and closes the store if this object opened it."""
        if run_dir := self._run_dir:
            _try_to_write(lambda: run_dir.write_report(self.report()))
        if self._owns_store and isinstance(self._store, BaseStore):
            await self._store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def _check_roles(roles: Mapping[str, Role]) -> None:
    example = '{"solver": Role(OpenAiLm(), model="...")}'
    if not isinstance(roles, Mapping) or not roles:
        raise ValueError(f"a run needs roles by name, such as {example}")
    for name, role in roles.items():
        if not (name and isinstance(name, str) and isinstance(role, Role)):
            raise ValueError(f"role {name!r} is a {type(role).__name__}; give roles as {example}")


def _try_to_write(write: Callable[[], None]) -> None:
    try:
        write()
    except OSError as error:  # A run replays from a read-only folder, and ends on a full disk.
        logger.warning("cannot write to the run's folder, and the run goes on: %s", error)
