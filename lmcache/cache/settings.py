"""Settings: arguments, then the environment, then `lmcache.toml` or `[tool.lmcache]`."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from lmcache.cache.limits import MAX_TTL
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.cache.policy import CACHE_ONLY, NEVER, READ_WRITE, LmCachePolicy
from lmcache.lm.value import Value

HOW_TO_NAME_A_STORE = 'use "sqlite", "json", a URL, or a path with a slash or a suffix'
_EXPECTED = {
    "store": HOW_TO_NAME_A_STORE,
    "policy": f"use one of {', '.join(LmCachePolicy)}",
    "enabled": "use true or false",
    "ttl_days": 'use a number of days, 0 for the store\'s default, or "never"',
    "cache_paths": 'use a list of paths, such as ["/v1/audio/transcriptions"]',
    "masks": 'use a list of masks, such as ["uuid", "tmp"]',
    "ignore_fields": 'use a list of fields, such as ["metadata.user_id"]',
}


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("not a number")
    return value


def _split_at_commas(value: object) -> object:
    """A variable cannot hold a list."""
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _as_masks(value: object) -> object:
    """A pattern may have commas, so a variable's is its last mask, unless it is a JSON list."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return [each.strip() for each in re.findall(r"(?s)\s*(re:.*|[^,]+)", value)]


class _Layer(Value):
    """What one source says."""

    store: str | None = Field(default=None, min_length=1)
    # From Python 3.12 an enum's signature is one that pydantic will not take as a validator.
    policy: Annotated[LmCachePolicy, BeforeValidator(lambda v: LmCachePolicy(v))] | None = None
    enabled: bool | None = None
    ttl_days: (
        Literal["never"]
        | Annotated[
            float, Field(ge=0, le=MAX_TTL.days, allow_inf_nan=False), BeforeValidator(_not_a_flag)
        ]
        | None
    ) = None
    cache_paths: Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)] | None = None
    masks: Annotated[tuple[str, ...], BeforeValidator(_as_masks)] | None = None
    ignore_fields: Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)] | None = None


@dataclass(frozen=True)
class Settings:
    """The store and policy that the settings choose.

    `forced` is the policy that beats every other: the run is offline, or has no cache.
    """

    policy: LmCachePolicy
    forced: LmCachePolicy | None
    store: str | None
    store_base: Path  # What a relative `store` starts from.
    ttl_days: float | Literal["never"] | None
    cache_paths: tuple[str, ...]
    masks: Masks


def load_settings(
    *,
    policy: LmCachePolicy | str | None = None,
    enabled: bool | None = None,
    masks: Iterable[str] | None = None,
    ignore_fields: Iterable[str] | None = None,
) -> Settings:
    """Raises ValueError, naming the source, the value and the fix."""
    _refuse_misspelt_variables()
    path, in_file = _read_file()
    file = _layer(in_file, lambda name: f"{name} in {path}")
    variables = {name: os.environ.get(_variable(name), "").strip() for name in _EXPECTED}
    environment = _layer({name: text for name, text in variables.items() if text}, _variable)
    given = _layer({"policy": policy, "enabled": enabled}, str)

    def first(name: str) -> Any:
        values = (getattr(layer, name) for layer in (given, environment, file))
        return next((value for value in values if value is not None), None)

    # No argument brings an offline run online. The environment may, over the file: that is how
    # a project that is offline by default records.
    is_offline = CACHE_ONLY in (given.policy, environment.policy or file.policy)
    is_disabled = first("enabled") is False
    if is_offline and is_disabled:
        raise ValueError(
            "the policy is cache-only but the cache is disabled, so no call could be answered; "
            "enable the cache or choose another policy"
        )
    forced = CACHE_ONLY if is_offline else NEVER if is_disabled else None
    return Settings(
        policy=forced or first("policy") or READ_WRITE,
        forced=forced,
        store=first("store"),
        store_base=path.parent if path and not environment.store else Path.cwd(),
        ttl_days=first("ttl_days"),
        cache_paths=first("cache_paths") or (),
        masks=_masks(
            (first("masks") or ()) if masks is None else masks,
            (first("ignore_fields") or ()) if ignore_fields is None else ignore_fields,
        ),
    )


def _masks(masks: Iterable[str], ignore_fields: Iterable[str]) -> Masks:
    return NO_MASKS if masks == ignore_fields == () else Masks(masks, ignore_fields)


def _variable(name: str) -> str:
    return f"LMCACHE_{name.upper()}"


def _refuse_misspelt_variables() -> None:
    """Only near misses: the other project of this name has variables with the same prefix."""
    for variable in os.environ:
        name = variable.removeprefix("LMCACHE_").lower()
        if variable.startswith("LMCACHE_") and name not in _EXPECTED:
            for meant in difflib.get_close_matches(name, _EXPECTED, 1, cutoff=0.8):
                raise ValueError(f"unknown setting {variable}; use {_variable(meant)}")


def _layer(values: Mapping[str, Any], source: Callable[[str], str]) -> _Layer:
    try:
        layer = _Layer.model_validate(values)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
    else:
        return _with_masks_checked(layer, source)
    if name in ("tool", "lmcache"):  # The heading that pyproject.toml needs.
        raise ValueError(f"{source(name)} is a heading; remove it, and keep the settings under it")
    if name not in _EXPECTED:
        close = difflib.get_close_matches(name, _EXPECTED, 1) or _EXPECTED
        raise ValueError(f"unknown setting {source(name)}; use {' or '.join(close)}")
    raise ValueError(f"{source(name)} is {values[name]!r}; {_EXPECTED[name]}")


def _with_masks_checked(layer: _Layer, source: Callable[[str], str]) -> _Layer:
    masks, fields = layer.masks or (), layer.ignore_fields or ()
    for name, chosen in (("masks", (masks, ())), ("ignore_fields", ((), fields))):
        try:
            _masks(*chosen)
        except ValueError as error:
            raise ValueError(f"{source(name)}: {error}") from None
    return layer


def _read_file() -> tuple[Path | None, Mapping[str, Any]]:
    """The nearest settings upward from the working folder, as far as the repository's root."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        own, shared = folder / "lmcache.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            return own, _parse(own, _read(own))
        table = _table_in_pyproject(shared, _read(shared)) if os.path.isfile(shared) else None
        if table is not None:
            return shared, table
        if os.path.exists(folder / ".git"):
            break
    return None, {}


def _refuse_misplaced_settings(path: Path, value: object, names: tuple[str, ...] = ()) -> None:
    """Settings under a name like ours would be ignored, and an offline project would go live."""
    if names == ("tool", "lmcache") and isinstance(value, dict):
        return
    is_like_ours = any(re.match(r"(tool\.)?lm[-_ ]?cache", name, re.I) for name in names)
    for table in value if isinstance(value, list) else [value]:
        for name, item in table.items() if isinstance(table, dict) else ():
            # Other tools have tables of such a name too, as for a dependency.
            if is_like_ours and name in _EXPECTED and (len(names) <= 2 or name == "policy"):
                written = f"[{'.'.join(names)}]" if table is value else f"[[{'.'.join(names)}]]"
                raise ValueError(f"{name} in {path} is under {written}; move it to [tool.lmcache]")
            _refuse_misplaced_settings(path, item, (*names, name))


@lru_cache(maxsize=8)  # Every `CachedLm` that is made comes here.
def _table_in_pyproject(path: Path, content: bytes) -> Mapping[str, Any] | None:
    document = _parse(path, content)
    _refuse_misplaced_settings(path, document)
    tools = document.get("tool")
    table = tools.get("lmcache") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _parse(path: Path, content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
