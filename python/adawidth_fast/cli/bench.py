"""`adawidth bench`"""

from pathlib import Path
from typing import Annotated

import typer

from .. import _core
from .options import K
from .output import console, note, table

_ROW_VALUES = 2**27  # by default: far past any cache, and about 3 GB with every peer's copy


def bench(
    docs: Annotated[
        Path | None,
        typer.Argument(
            help="Your vectors: .npy, or a data set's .npz. By default, synthetic ones."
        ),
    ] = None,
    queries: Annotated[
        Path | None, typer.Option(help="At least 200 queries (.npy), if docs is a .npy file.")
    ] = None,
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
    from ..bench import Workload, headline
    from ..bench.chart import save_chart
    from ..formats import read_vectors
    from ..formats.text import output_file
    from ..tuning.plot import plot_format

    if plot:
        output_file(plot)
        plot_format(plot)
    if queries and not docs:
        raise ValueError("--queries needs the documents too; pass their .npy file first")
    if docs and not queries and docs.suffix.lower() != ".npz":
        raise ValueError(f"{docs} holds no queries; pass some with --queries")
    vectors = read_vectors(docs) if docs else None
    rows = rows or _ROW_VALUES // (768 if vectors is None else vectors.shape[1])
    if vectors is not None and queries:
        work = Workload.of(vectors[:rows], read_vectors(queries, "queries"), rows, depth, k)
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
