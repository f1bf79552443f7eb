"""Options that several commands take. Importing this loads nothing of the library."""

from typing import Annotated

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
