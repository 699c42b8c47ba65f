"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class MetricName(str, Enum):
    ip = "ip"
    cosine = "cosine"


class MissingName(str, Enum):
    refuse = "raise"
    skip = "skip"


K = Annotated[int, typer.Option("-k", "--k", min=1, help="Results for each query.")]
DocIds = Annotated[
    Path | None,
    typer.Option(help="The documents' ids, one a line or as .npy. By default, row numbers from 0."),
]
QueryIds = Annotated[
    Path | None,
    typer.Option(help="The queries' ids, one a line or as .npy. By default, row numbers from 0."),
]
QrelsFile = Annotated[Path | None, typer.Option(help="Relevance labels, in TREC or BEIR form.")]
OnMissing = Annotated[
    MissingName, typer.Option(help="What to do when the run names an unknown document.")
]
