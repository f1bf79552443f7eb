"""Options that several commands take. Importing this loads nothing of the library."""

from typing import Annotated, Literal

import typer

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help="A .sqlite file, a folder or a redis:// URL. By default, the one in the settings.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
ProviderOption = Annotated[
    str | None, typer.Option("--provider", metavar="NAME", help="Only this provider's entries.")
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Only this model's entries.")
]
RoleOption = Annotated[
    str | None, typer.Option("--role", metavar="NAME", help="Only this role's entries.")
]
LimitOption = Annotated[
    int | None,
    typer.Option(
        "--limit",
        "-n",
        min=0,
        metavar="N",
        help="List at most N, or all with 0. By default a screenful, or all with --json.",
    ),
]

# Of `run` and `serve`.
PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="read-write, read-only, cache-only, refresh or never. By default, the settings'.",
    ),
]
RepeatsOption = Annotated[
    Literal["same", "distinct"],
    typer.Option("--repeats", help="With distinct, the nth identical request is the nth sample."),
]
NamespaceOption = Annotated[
    str, typer.Option("--namespace", metavar="NAME", help="Keep these answers apart from others.")
]
IgnoreHeaderOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-header", metavar="NAME", help="Leave this header out of the key. Repeatable."
    ),
]
CachePathOption = Annotated[
    list[str] | None,
    typer.Option("--cache-path", metavar="PATH", help="Also cache POSTs to this path. Repeatable."),
]
MaskOption = Annotated[
    list[str] | None,
    typer.Option(
        "--mask",
        metavar="MASK",
        help="Treat such text as arbitrary: uuid, tmp, cwd, date, timestamp or re:PATTERN. "
        "Repeatable.",
    ),
]
IgnoreFieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-field", metavar="PATH", help="Leave this field out of the key. Repeatable."
    ),
]


def most_to_list(limit: int | None, as_json: bool, screenful: int) -> int | None:
    """What `LimitOption` comes to. None is all."""
    return screenful if limit is None and not as_json else limit or None
