"""What was spent and saved, by role."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from lmcache.lm.cost import Cost
from lmcache.support.text import printable


@dataclass(frozen=True, kw_only=True)
class RoleReport:
    """What became of one role's calls, or of all.

    `bypasses` and `not_stored` count calls by reason, and `failed` those that gave no answer. The
    dollars in `spent` and `saved` are those of the priced calls, and None if none was.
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


@dataclass(frozen=True, kw_only=True)
class Report:
    """What was spent and saved. `str()` gives a table for people, and `to_dict()` JSON data."""

    roles: Mapping[str, RoleReport]
    total: RoleReport

    def to_dict(self) -> dict[str, Any]:
        roles = {name: _as_data(role) for name, role in self.roles.items()}
        return {"roles": roles, "total": _as_data(self.total)}

    def __str__(self) -> str:
        named = [(printable(name), role) for name, role in self.roles.items()]
        shown = named if len(named) == 1 else [*named, ("total", self.total)]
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
        return "\n".join(lines + [f"{name}: {note}" for name, r in named for note in _notes(r)])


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
        "found expired": role.expired,
        "evicted to make room": role.evicted,
        "paid for and lost": role.lost,
        "store fault" if role.store_faults == 1 else "store faults": role.store_faults,
        f"call{'' if unpriced == 1 else 's'} with no known price": unpriced,
    }
    return [f"{count:,} {what}" for what, count in counted.items() if count]


def _as_data(role: RoleReport) -> dict[str, Any]:
    data = {field.name: getattr(role, field.name) for field in fields(role)}
    return data | {name: data[name].model_dump(mode="json") for name in ("spent", "saved")}
