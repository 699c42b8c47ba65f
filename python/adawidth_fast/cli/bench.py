"""`adawidth bench`"""

from pathlib import Path
from typing import Annotated

import typer

from .. import _core
from ..bench import Workload, headline
from ..bench.chart import save_chart
from ..bench.workload import default_rows
from ..formats.output import output_file, protect_inputs
from ..tuning.plot import plot_format
from .files import DocsFile, QueriesFile
from .options import Column, K, QueryColumn
from .output import console, note, table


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
    column: Column = None,
    query_column: QueryColumn = None,
    rows: Annotated[
        int | None,
        typer.Option(min=1, help="Repeat the documents to this many rows. Takes 22 bytes a value."),
    ] = None,
    depth: Annotated[int, typer.Option(min=1, help="Candidates for each query.")] = 500,
    k: K = 10,
    batch: Annotated[int, typer.Option(min=1, help="Queries in a call.")] = 1000,
    plot: Annotated[Path | None, typer.Option(help="Also draw the times, as .png or .svg.")] = None,
) -> None:
    """Time each plan beside Faiss, SimSIMD, NumPy and torch, on one thread."""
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
        rows = rows or default_rows(vectors.shape[1])
        work = Workload.of(vectors[:rows], asked, rows, depth, k)
    else:
        work = Workload.load(docs, rows, depth, k)
    title = (
        f"{docs.stem if docs else 'synthetic vectors'}: {work.rows:,} x {work.docs.shape[1]}, "
        f"{work.depth} candidates, k = {work.k}, {min(batch, len(work.queries))} queries a call, "
        f"one thread, {_core.isa()}"
    )
    note(title)
    lines = headline(work, batch)
    results = table("", "µs", "spread", "speed-up", "recall", "kB", "floor")
    for line in lines:
        results.add_row(
            line.name,
            f"{line.time.median * 1e6:.1f}",
            f"{line.time.low * 1e6:.0f} to {line.time.high * 1e6:.0f}",
            f"{line.speedup:.2f}x",
            f"{line.recall:.3f}",
            "" if line.bytes_read is None else f"{line.bytes_read / 1e3:.0f}",
            "" if line.floor is None else f"{line.floor * 1e6:.1f}",
        )
    console.print(results)
    print("µs: the median for a query; its spread is the 20th to the 80th percentile.")
    print("speed-up: over the fastest peer installed. Panorama's number is its levels.")
    print("floor: µs to merely touch the same bytes, with no rotation and no arithmetic.")
    if plot:
        save_chart(lines, title, plot)
