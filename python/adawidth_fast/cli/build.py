"""`adawidth build`"""

from pathlib import Path
from typing import Annotated

import typer

from ..adapter import Adapter
from ..formats import read_doc_ids, read_vectors
from ..store import Store
from .options import DocIds, MetricName


def build(
    docs: Annotated[Path, typer.Argument(help="The documents' vectors (.npy).")],
    store: Annotated[Path, typer.Argument(help="The folder to write; a store there is replaced.")],
    ids: DocIds = None,
    metric: Annotated[MetricName, typer.Option(help="How to score.")] = MetricName.ip,
    width: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many rotated coordinates.")
    ] = None,
    queries: Annotated[
        Path | None, typer.Option(help="Typical queries (.npy), to fit the adapter to as well.")
    ] = None,
    adapter: Annotated[
        str | None,
        typer.Option(help="A saved adapter, or `identity` for a Matryoshka model's own order."),
    ] = None,
    sketch: Annotated[
        bool, typer.Option(help="Add the int8 copy that makes reranking fast.")
    ] = True,
) -> None:
    """Build a store from vectors, in bounded memory."""
    if adapter and queries:
        raise ValueError("--queries fits a new adapter, but --adapter gives one; pass only one")
    vectors = read_vectors(docs)
    names = read_doc_ids(docs, ids, len(vectors))
    if adapter == "identity":
        rotation = Adapter.identity(vectors.shape[1])
    elif adapter:
        rotation = Adapter.load(adapter)
    else:
        rotation = Adapter.fit(vectors, read_vectors(queries, "queries") if queries else None)
    built = Store.build(
        vectors,
        metric=metric.value,
        adapter=rotation,
        ids=names,
        width=width,
        sketch=sketch,
        path=store,
    )
    print(f"wrote {len(built)} documents of width {built.width} ({built.metric}) to {store}")
