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
