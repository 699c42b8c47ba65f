"""`adawidth bench`"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import _core
from ..bench import Workload, compare_searches, filled, headline, lines_table
from ..bench.chart import save_chart
from ..bench.workload import default_rows
from ..formats.figures import plot_format
from ..formats.output import output_file, protect_inputs
from ..plans import Cascade, Exact
from ..store import Store
from .files import DocsFile, QueriesFile
from .options import Column, K, QueryColumn
from .output import console, note

_MOST_SEARCHED = 100_000  # by default; the exact peers take a second for each 500 queries


def bench(
    docs: Annotated[
        Path | None,
        typer.Argument(
            help="Your vectors: .npy, .parquet or a data set's .npz. By default, synthetic ones."
        ),
    ] = None,
    queries: Annotated[
        Path | None, typer.Option(help="At least 200 queries, unless DOCS has its own.")
    ] = None,
    job: Annotated[
        Literal["rerank", "search", "both"], typer.Option(help="What to time.")
    ] = "both",
    column: Column = None,
    query_column: QueryColumn = None,
    rows: Annotated[
        int | None,
        typer.Option(min=1, help="Extend the documents to this many rows. Takes 22 bytes a value."),
    ] = None,
    depth: Annotated[int, typer.Option(min=1, help="Candidates for each query.")] = 500,
    k: K = 10,
    batch: Annotated[int, typer.Option(min=1, help="Queries in a call.")] = 1000,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the rerank times, as .png or .svg.")
    ] = None,
) -> None:
    """Time rerank and search beside Faiss, SimSIMD, turbovec, NumPy and torch, on one thread."""
    os.environ["RAYON_NUM_THREADS"] = "1"  # turbovec's
    if plot:
        output_file(plot)
        plot_format(plot)
        protect_inputs(plot, [docs, queries])
    if queries and not docs:
        raise ValueError("--queries needs the documents too; pass their .npy file first")
    if docs and not queries and docs.suffix.lower() != ".npz":
        raise ValueError(f"{docs} holds no queries; pass some with --queries")
    if docs and queries:
        vectors = DocsFile(docs, column=column).vectors()
        asked, _ = QueriesFile(queries, column=query_column).read()
        size = rows or default_rows(vectors.shape[1])
        work = Workload.of(vectors[:size], asked, size, depth, k)
    else:
        work = Workload.load(docs, rows, depth, k)
    name = docs.stem if docs else "synthetic vectors"
    setting = (
        f"k = {work.k}, {min(batch, len(work.queries))} queries a call, one thread, {_core.isa()}"
    )
    if job != "rerank":
        _time_search(work, rows or min(work.rows, _MOST_SEARCHED), batch, name, setting)
    if job != "search":
        title = f"{name}: {work.rows:,} x {work.docs.shape[1]}, {work.depth} candidates, {setting}"
        note(f"rerank, {title}")
        lines = headline(work, batch)
        console.print(lines_table(lines))
        print("speed-up: over the fastest peer installed. Panorama's number is its levels.")
        print("floor: µs to merely touch the same bytes, with no rotation and no arithmetic.")
        if plot:
            save_chart(lines, title, plot)
    print("µs: the median for a query; its spread is the 20th to the 80th percentile.")


def _time_search(work: Workload, rows: int, batch: int, name: str, setting: str) -> None:
    note(f"search, {name}: {rows:,} x {work.docs.shape[1]}, {setting}")
    docs = filled(work.docs, rows)
    store, queries = Store.build(docs), work.queries[: max(200, batch)]
    plans = {"Exact": Exact(), "Cascade, 0.99": Cascade.fit(store, work.sample, k=work.k)}
    lines = compare_searches(docs, store, plans, queries, work.sample, work.k, batch)
    console.print(lines_table(lines))
    print("speed-up: over the fastest peer installed; if exact, over the fastest exact one.\n")
