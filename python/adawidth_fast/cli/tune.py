"""`adawidth tune`"""

import importlib.util
import os
import textwrap
import warnings
from pathlib import Path
from typing import Annotated

import typer

from .. import tuning
from .._util.checks import Metric
from ..bench import lines_table
from ..embedding import Encoder
from ..formats.figures import plot_format, save_figure
from ..formats.output import output_file, protect_inputs
from ..tuning.workflow import AdapterChoice
from .files import DocsFile, QueriesFile
from .options import (
    Column,
    DocIds,
    IdColumn,
    K,
    OnMissing,
    QrelsFile,
    QueryColumn,
    QueryIdColumn,
    QueryIds,
)
from .output import console, note
from .task import read_task


def tune(
    docs: Annotated[
        Path, typer.Argument(help="Vectors (.npy, .parquet), a data set (.npz) or a BEIR folder.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The store to write; one there is replaced.")
    ],
    queries: Annotated[
        Path | None, typer.Argument(help="Sample queries' vectors, if DOCS has no queries.")
    ] = None,
    ids: DocIds = None,
    query_ids: QueryIds = None,
    column: Column = None,
    id_column: IdColumn = None,
    query_column: QueryColumn = None,
    query_id_column: QueryIdColumn = None,
    qrels: QrelsFile = None,
    run: Annotated[
        Path | None, typer.Option(help="Your first stage's shortlists, as a TREC run.")
    ] = None,
    missing: OnMissing = "raise",
    depth: Annotated[int, typer.Option(min=1, help="Shortlists' length, without --run.")] = 500,
    model: Annotated[
        str | None, typer.Option(help="The sentence-transformers model for a BEIR folder.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=8, help="Cut texts to this length when embedding.")
    ] = None,
    query_prompt: Annotated[
        str | None, typer.Option(help="Put before each query; by default the model's saved one.")
    ] = None,
    document_prompt: Annotated[
        str | None, typer.Option(help="Put before each document; by default the model's saved one.")
    ] = None,
    metric: Annotated[
        Metric | None, typer.Option(help="By default cosine for unit vectors, else ip.")
    ] = None,
    k: K = 10,
    recall: Annotated[
        float, typer.Option(min=0, max=1, help="The share of the exact top k to keep.")
    ] = 0.99,
    drop_self_matches: Annotated[
        bool | None,
        typer.Option(
            "--drop-self-matches/--keep-self-matches",
            help="A document with its query's id; by default dropped for BEIR folders only.",
            show_default=False,
        ),
    ] = None,
    adapter: Annotated[
        AdapterChoice, typer.Option(help="The adapter to keep; closed-form skips the training.")
    ] = "best",
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of training.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the split and the training.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Where to draw the trade-offs; by default OUTPUT.png.")
    ] = None,
) -> None:
    """Find the best plan for your vectors, and save a store with it.

    Adapters and plans are fitted on some of the queries and compared on the rest.
    """
    if not queries and (query_ids or query_column or query_id_column):
        raise ValueError("the --query- options describe QUERIES; pass that file, or leave them out")
    if not model and (max_tokens or query_prompt or document_prompt):
        raise ValueError("--max-tokens and the prompts are for embedding texts; pass --model too")
    inputs = [queries, ids, query_ids, qrels, run]
    inputs += [*docs.glob("*.jsonl"), *docs.glob("qrels/*")] if docs.is_dir() else [docs]
    protect_inputs(output, inputs)
    _check_store_path(output)
    plots = _plot_paths(plot, output, inputs)

    encoder = None
    if model:
        encoder = Encoder(
            model, max_tokens, query_prompt=query_prompt, document_prompt=document_prompt
        )
    asked = QueriesFile(queries, query_ids, query_column, query_id_column) if queries else None
    task = read_task(DocsFile(docs, ids, column, id_column), asked, qrels, encoder)
    if run:
        task = task.with_shortlists(run, missing)
    drop = docs.is_dir() if drop_self_matches is None else drop_self_matches
    note("Fitting and measuring")
    found = tuning.tune(
        **task.arguments(drop),
        metric=metric,
        k=k,
        recall=recall,
        depth=depth,
        adapter=adapter,
        steps=steps,
        seed=seed,
    )
    found.store.save(output)

    if encoder:
        _show_encoder(encoder)
    _show_report(found, recall, output)
    if plots:
        found.plot(plots[0])
        print(f"Drew {plots[0]}")
    if plots and found.sufficiency:
        save_figure(found.sufficiency.plot(), plots[1])
        print(f"Drew {plots[1]}")


def _check_store_path(path: Path) -> None:
    """A path that cannot take a store fails now, and not after the work."""
    remedy = "choose another path, or delete it yourself"
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise OSError(f"{nearest} is a file, and a store is a directory; {remedy}")
    if not os.access(nearest, os.W_OK):
        raise OSError(f"cannot write in {nearest}; choose another path")
    if path.is_dir() and any(path.iterdir()) and not (path / "manifest.json").exists():
        raise OSError(f"{path} is not a store, and holds other files; {remedy}")


def _plot_paths(plot: Path | None, output: Path, inputs: list[Path | None]) -> list[Path]:
    """For the trade-offs and for the widths, or none if they cannot be drawn."""
    if not plot and not importlib.util.find_spec("matplotlib"):
        warnings.warn("no plot will be drawn without matplotlib (extra `tune`)", stacklevel=1)
        return []
    first = plot or Path(f"{output.absolute()}.png")
    plot_format(first)
    paths = [first, first.with_stem(f"{first.stem}-widths")]
    for path in paths:
        protect_inputs(path, inputs)
        # The default's folder may not be there until the store is saved.
        if (plot or path.parent.exists()) and output_file(path) == output.resolve():
            raise ValueError(f"the plot {path} would overwrite the store; name another")
    return paths


def _show_encoder(encoder: Encoder) -> None:
    prompts = encoder.prompts
    print(f"texts embedded by {encoder.name}")
    print(f"  query prompt {prompts['query']!r}, document prompt {prompts['document']!r}")
    if not any(prompts.values()):
        print("  if the model's card asks for prompts, pass --query-prompt and --document-prompt")


def _show_report(found: tuning.Tuning, recall: float, output: Path) -> None:
    for line in found.notes:
        print(textwrap.fill(line, 80, subsequent_indent="  "))
    print()
    console.print(found.table())
    best = found.recommended
    paragraphs = [
        f"* Recommended for recall {recall}: {best.name} with the {best.adapter} adapter.",
        *found.advice(),
        *([str(found.sufficiency)] if found.sufficiency else []),
    ]
    for paragraph in paragraphs:
        print("", textwrap.fill(paragraph, 80, break_on_hyphens=False), sep="\n")
    if found.searches:
        print("\nSearching the whole store, where the saved plan is called search:\n")
        console.print(lines_table(found.searches))
    print(f"\nSaved {output} with the {best.adapter} adapter's plans; use --plan recommended.")
