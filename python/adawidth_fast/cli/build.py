"""`adawidth build`"""

from pathlib import Path
from typing import Annotated

import typer

from .._util.checks import Metric
from ..adapter import Adapter
from ..adapter.closed_form import sample_size
from ..formats.output import protect_inputs
from ..formats.parquet import ParquetVectors, is_parquet
from ..store import Store
from .files import DocsFile, QueriesFile
from .options import Column, DocIds, IdColumn, QueryColumn


def build(
    docs: Annotated[Path, typer.Argument(help="The documents' vectors (.npy or .parquet).")],
    store: Annotated[Path, typer.Argument(help="The folder to write; a store there is replaced.")],
    ids: DocIds = None,
    column: Column = None,
    id_column: IdColumn = None,
    metric: Annotated[Metric, typer.Option(help="How to score.")] = "ip",
    width: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many rotated coordinates.")
    ] = None,
    queries: Annotated[
        Path | None, typer.Option(help="Typical queries, to fit the adapter to as well.")
    ] = None,
    query_column: QueryColumn = None,
    adapter: Annotated[
        str | None,
        typer.Option(help="A saved adapter, or `identity` for a Matryoshka model's own order."),
    ] = None,
    sketch: Annotated[
        bool, typer.Option(help="Add the sketch, a coarse copy that makes scoring fast.")
    ] = True,
) -> None:
    """Build a store from vectors, in bounded memory."""
    if adapter and queries:
        raise ValueError("--queries fits a new adapter, but --adapter gives one; pass only one")
    protect_inputs(store, [docs, ids, queries, Path(adapter) if adapter else None])
    file = DocsFile(docs, ids, column, id_column)
    vectors = ParquetVectors(docs, column) if is_parquet(docs) else file.vectors()
    names = file.names(len(vectors))
    rotation = None
    if adapter == "identity":
        rotation = Adapter.identity(vectors.shape[1])
    elif adapter:
        rotation = Adapter.load(adapter)
    elif queries:
        asked, _ = QueriesFile(queries, column=query_column).read()
        rows = sample_size(vectors.shape[1])
        sample = vectors.matrix(rows) if isinstance(vectors, ParquetVectors) else vectors
        rotation = Adapter.fit(sample, asked, metric=metric)
    built = Store.build(
        vectors,
        metric=metric,
        adapter=rotation,
        ids=names,
        width=width,
        sketch=sketch,
        path=store,
    )
    print(f"wrote {len(built)} documents of width {built.width} ({built.metric}) to {store}")
