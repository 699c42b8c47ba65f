"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from .._util.checks import Missing

K = Annotated[int, typer.Option("-k", "--k", min=1, help="Results for each query.")]
DocIds = Annotated[
    Path | None,
    typer.Option(help="The documents' ids, one a line or as .npy. By default, row numbers from 0."),
]
QueryIds = Annotated[
    Path | None,
    typer.Option(help="The queries' ids, one a line or as .npy. By default, row numbers from 0."),
]
Column = Annotated[
    str | None, typer.Option(help="The documents' vectors in a Parquet file that has several.")
]
IdColumn = Annotated[str | None, typer.Option(help="The documents' ids in a Parquet file.")]
QueryColumn = Annotated[
    str | None, typer.Option(help="The queries' vectors in a Parquet file that has several.")
]
QueryIdColumn = Annotated[str | None, typer.Option(help="The queries' ids in a Parquet file.")]
QrelsFile = Annotated[Path | None, typer.Option(help="Relevance labels, in TREC or BEIR form.")]
OnMissing = Annotated[
    Missing, typer.Option(help="What to do when the run names an unknown document.")
]
