"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("demur.yaml")

ConfigFile = Annotated[Path, typer.Option("--config", help="The configuration file.")]
RouteName = Annotated[str | None, typer.Option("--route", help="Needed if there are several.")]
RecordFiles = Annotated[
    list[Path], typer.Argument(metavar="RECORDS...", help="Files of records, episodes or traces.")
]
RecordFilesOrCaptures = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[RECORDS]...", help="Default: the captures in the route's store."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help="Read FIELD from your column or path NAME. FIELD==VALUE sets it in every row.",
    ),
]
Outcomes = Annotated[
    Path | None,
    typer.Option(metavar="TABLE", help="Outcomes to join to episodes or traces: id, success."),
]
Sheets = Annotated[
    list[Path] | None,
    typer.Option("--labels", metavar="TABLE", help="A table from `demur sample`, filled in."),
]
MaxFailureRate = Annotated[
    str | None, typer.Option(metavar="RATE", help="Try this budget on the confident-failure rate.")
]
MaxErrorRate = Annotated[
    str | None, typer.Option(metavar="RATE", help="Try this budget on the error rate.")
]
MaxRunFailureRate = Annotated[
    str | None, typer.Option(metavar="RATE", help="Try this budget on runs that fail unnoticed.")
]
