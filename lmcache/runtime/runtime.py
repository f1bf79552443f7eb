"""`Runtime`: named roles over one store, one budget and one report."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Self

from lmcache.cache.engine.age_order import AgeOrder
from lmcache.cache.engine.engine import Engine, OnError
from lmcache.cache.merging.limiter import Limiter
from lmcache.cache.policy import NEVER, LmCachePolicy
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.runtime.budget import Budget
from lmcache.runtime.ending import SigtermWait, ending
from lmcache.runtime.meter import BudgetMeter
from lmcache.runtime.role import Role, RoleLm
from lmcache.runtime.run_dir import RunDir
from lmcache.runtime.runs import build_run_engine, end_run
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike, absolute
from lmcache.stores.sqlite.store import FILE_NAME
from lmcache.support.waiting import run_blocking
from lmcache.wire.prices import Price

logger = logging.getLogger("lmcache")


class Runtime:
    """A run: named roles over one store, one budget and one report.

    `store` is a store, or its name as in the settings. `prices` are by model name.
    `run_dir` keeps the run's cache (unless `store` is given), its roles, its report and its record.
    `name` is what the run is recorded as, and `replay` an earlier run to give again, offline.
    `masks` name text that is arbitrary, in place of those in the settings.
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
        name: str | None = None,
        replay: PathLike | None = None,
        masks: Iterable[str] | None = None,
    ) -> None:
        _check_roles(roles)
        folder = None if run_dir is None else absolute(run_dir)
        self._engine = engine = build_run_engine(
            folder / FILE_NAME if folder and store is None and replay is None else store,
            policy,
            name=name,
            replay=replay,
            run_dir=folder,
            enabled=enabled,
            meter=BudgetMeter(budget, prices),
            on_error=on_error,
            namespace=namespace,
            masks=masks,
        )
        self._owns_store = engine.store is not store
        if any(role.repeats == "distinct" for role in roles.values()):
            engine.order = engine.order or AgeOrder()  # One for all the roles.
        self._sigterm = SigtermWait(engine)
        self._roles = {
            name: RoleLm(name, role, _engine_of(name, role, engine)) for name, role in roles.items()
        }
        self._run_dir = None
        if folder and engine.forced is not NEVER:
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
        return self._engine.store

    def report(self) -> Report:
        return self._engine.report()

    async def aclose(self) -> None:
        """Waits for the calls that were sent, writes the report, and closes a store it opened."""
        async with ending(self._engine):
            await end_run(self._engine)
            if run_dir := self._run_dir:
                _try_to_write(lambda: run_dir.write_report(self.report()))
            if self._owns_store and isinstance(self.store, BaseStore):
                await self.store.aclose()

    def close(self) -> None:
        """`aclose` for scripts and notebooks."""
        run_blocking(self.aclose())

    def __enter__(self) -> Self:
        self._sigterm.install()
        return self

    def __exit__(self, *exc_info: object) -> None:
        run_blocking(self.__aexit__())

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self.aclose()
        finally:
            self._sigterm.remove()


def _engine_of(name: str, role: Role, run: Engine) -> Engine:
    run.ledger.counts(name)  # A role that made no call is in the report too.
    return replace(
        run,
        policy=LmCachePolicy(role.policy or run.policy),
        repeats=role.repeats,
        role=name,
        limiter=None if role.max_concurrency is None else Limiter(role.max_concurrency),
    )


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
