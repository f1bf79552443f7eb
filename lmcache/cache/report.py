"""What was spent and saved, by role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from lmcache.cache.policy import LmCachePolicy
from lmcache.lm.cost import Cost
from lmcache.support.text import printable


@dataclass(frozen=True, kw_only=True)
class RoleReport:
    """What became of one role's calls, or of all.

    `bypasses` and `not_stored` count calls by reason, and `failed` those that gave no answer. The
    dollars in `spent` and `saved` are those of the priced calls, and None if none was. Of the hits,
    `repeated` got an answer that an identical call of this run had had, and `may_be_swapped` are
    repeats that may have got the answer of a concurrent caller.
    """

    hits: int
    misses: int
    refreshed: int
    bypasses: Mapping[str, int]
    failed: int
    not_stored: Mapping[str, int]
    store_faults: int
    expired: int
    evicted: int
    lost: int
    spent: Cost
    saved: Cost
    unpriced_calls: int
    unpriced_hits: int
    repeated: int = 0
    may_be_swapped: int = 0


@dataclass(frozen=True, kw_only=True)
class Report:
    """What was spent and saved. `str()` gives a table for people, and `to_dict()` JSON data.

    `run` is the id of the run, once it has a record.
    """

    roles: Mapping[str, RoleReport]
    total: RoleReport
    models: Mapping[str, RoleReport] = field(default_factory=dict)
    run: str | None = None
    store: str | None = None
    policy: LmCachePolicy | None = None
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "store": self.store,
            "policy": self.policy and self.policy.value,
            "roles": {name: _as_data(role) for name, role in self.roles.items()},
            "models": {name: _as_data(model) for name, model in self.models.items()},
            "total": _as_data(self.total),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        named = [(printable(name), role) for name, role in self.roles.items()]
        shown = named if len(named) == 1 else [*named, ("total", self.total)]
        models = self.models.values()
        if len(models) > 1 and any(each not in self.roles.values() for each in models):
            by_model = [(f"model {printable(name)}", each) for name, each in self.models.items()]
            shown = [*named, *by_model, ("total", self.total)]
        rows: list[tuple[str, ...]] = [
            ("role", "hits", "misses", "", "calls", "tokens", "seconds", "dollars")
        ]
        for name, role in shown:
            counts = (name, f"{role.hits:,}", f"{role.misses:,}")
            rows.append((*counts, "spent", *_cells(role.spent, role.unpriced_calls)))
            rows.append(("", "", "", "saved", *_cells(role.saved, role.unpriced_hits)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        lines += [f"{name}: {note}" for name, role in named for note in _notes(role)]
        lines += map(printable, self.notes)
        if self.run:
            lines.append(printable(f"run {self.run[:8]}, {self.policy}, in {self.store}"))
        return "\n".join(lines)


def _cells(cost: Cost, unpriced: int) -> tuple[str, ...]:
    dollars = "unknown" if cost.usd is None else f"${cost.usd:,.4f}{'+' if unpriced else ''}"
    tokens = cost.input_tokens + cost.output_tokens
    return f"{cost.llm_calls:,}", f"{tokens:,}", f"{cost.seconds:,.1f}", dollars


def _notes(role: RoleReport) -> list[str]:
    unpriced = role.unpriced_calls + role.unpriced_hits
    counted = {
        "refreshed": role.refreshed,
        **{f"bypassed ({printable(why)})": count for why, count in role.bypasses.items()},
        **{f"not stored ({printable(why)})": count for why, count in role.not_stored.items()},
        "failed or cancelled": role.failed,
        "given an answer that an identical call had had": role.repeated,
        "may have got a concurrent worker's answer": role.may_be_swapped,
        "found expired": role.expired,
        "evicted to make room": role.evicted,
        "paid for and lost": role.lost,
        "store fault" if role.store_faults == 1 else "store faults": role.store_faults,
        f"call{'' if unpriced == 1 else 's'} with no known price": unpriced,
    }
    return [f"{count:,} {what}" for what, count in counted.items() if count]


def _as_data(role: RoleReport) -> dict[str, Any]:
    data = {each.name: getattr(role, each.name) for each in fields(role)}
    return data | {name: data[name].model_dump(mode="json") for name in ("spent", "saved")}
