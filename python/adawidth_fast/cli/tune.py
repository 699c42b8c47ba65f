"""`adawidth tune`"""

import importlib.util
import textwrap
import warnings
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ..formats.text import output_file
from ..store.commit import committing
from .options import DocIds, K, MetricName, MissingName, OnMissing, QrelsFile, QueryIds
from .output import console, note
from .task import read_task


class AdapterName(str, Enum):
    best = "best"
    closed_form = "closed-form"
    trained = "trained"


def tune(
    docs: Annotated[
        Path, typer.Argument(help="Documents' vectors (.npy), a data set (.npz) or a BEIR folder.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The store to write; one there is replaced.")
    ],
    queries: Annotated[
        Path | None, typer.Argument(help="Sample queries' vectors, with .npy documents.")
    ] = None,
    ids: DocIds = None,
    query_ids: QueryIds = None,
    qrels: QrelsFile = None,
    run: Annotated[
        Path | None, typer.Option(help="Your first stage's shortlists, as a TREC run.")
    ] = None,
    missing: OnMissing = MissingName.refuse,
    depth: Annotated[int, typer.Option(min=1, help="Shortlists' length, without --run.")] = 500,
    model: Annotated[
        str | None, typer.Option(help="The sentence-transformers model for a BEIR folder.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=8, help="Cut texts to this length when embedding.")
    ] = None,
    metric: Annotated[
        MetricName | None, typer.Option(help="By default cosine for unit vectors, else ip.")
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
        AdapterName, typer.Option(help="The adapter to keep; closed-form skips the training.")
    ] = AdapterName.best,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of training.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the split and the training.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Where to draw the trade-offs; by default OUTPUT.png.")
    ] = None,
) -> None:
    """Find the best plan for your vectors, and save a store with it.

    Adapters and plans are fitted on some of the queries and compared on the rest.
    """
    from .. import tuning
    from ..tuning.plot import plot_format, save_figure

    with committing(output):  # a path that cannot take a store fails now, and not after the work
        pass
    if plot:
        output_file(plot)
        plot_format(plot)
    elif importlib.util.find_spec("matplotlib"):
        plot = Path(f"{output.absolute()}.png")
    else:
        warnings.warn("no plot will be drawn without matplotlib (extra `tune`)", stacklevel=1)

    task = read_task(docs, queries, ids, query_ids, qrels, model, max_tokens)
    if run:
        task = task.with_shortlists(run, missing)
    drop = docs.is_dir() if drop_self_matches is None else drop_self_matches
    note("Fitting and measuring")
    found = tuning.tune(
        **task.arguments(drop),
        metric=None if metric is None else metric.value,
        k=k,
        recall=recall,
        depth=depth,
        adapter=adapter.value,
        steps=steps,
        seed=seed,
    )
    found.store.save(output)

    print(
        *(textwrap.fill(line, 80, subsequent_indent="  ") for line in found.notes),
        sep="\n",
        end="\n\n",
    )
    console.print(found.table())
    if found.sufficiency:
        print("", textwrap.fill(str(found.sufficiency), 80), sep="\n")
    best = found.recommended
    print(
        f"\n* Recommended for recall {recall}: {best.name} with the {best.adapter} adapter.\n"
        f"Saved {output} with that adapter's plans; use --plan recommended, or "
        'plan="recommended".'
    )
    if plot:
        found.plot(plot)
        print(f"Drew {plot}")
    if plot and found.sufficiency:
        widths = plot.with_stem(f"{plot.stem}-widths")
        save_figure(found.sufficiency.plot(), widths)
        print(f"Drew {widths}")
