"""`adawidth rerank`"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import api
from .._util.arrays import Array
from .._util.checks import Metric, checked_number
from .._util.shortlists import padded_batches
from ..evaluation import evaluate, to_run
from ..formats import Judgements, Run, format_run, read_ids, read_qrels, write_run
from ..formats.dataset import rows_of
from ..formats.output import output_file, protect_inputs
from ..formats.parquet import is_parquet
from ..fusion import fuse
from ..ids import canonical
from ..integrations.names import useful_k
from ..plans import Exact, Plan, Prefix
from ..store import Store
from .files import DocsFile, QueriesFile
from .options import Column, IdColumn, K, OnMissing, QrelsFile, QueryColumn, QueryIdColumn, QueryIds
from .output import note
from .shortlists import Finder, find_in_store, read_shortlists


def rerank(
    docs: Annotated[
        Path, typer.Argument(help="A store, or the documents' vectors (.npy or .parquet).")
    ],
    queries: Annotated[Path, typer.Argument(help="The queries' vectors (.npy or .parquet).")],
    run: Annotated[Path, typer.Argument(help="The shortlists, as a TREC run.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="By default, standard output.")
    ] = None,
    query_ids: QueryIds = None,
    ids: Annotated[
        Path | None, typer.Option(help="The documents' ids, if DOCS does not have its own.")
    ] = None,
    column: Column = None,
    id_column: IdColumn = None,
    query_column: QueryColumn = None,
    query_id_column: QueryIdColumn = None,
    k: K = 10,
    alpha: Annotated[
        float | None,
        typer.Option(help="Rank by ALPHA x the run's score + (1 - ALPHA) x ours; from 0 to 1."),
    ] = None,
    plan: Annotated[
        str, typer.Option(help="exact, prefix-WIDTH, or a plan saved in the store.")
    ] = "exact",
    metric: Annotated[
        Metric | None, typer.Option(help="For a file of vectors; ip by default.")
    ] = None,
    qrels: QrelsFile = None,
    drop_self_matches: Annotated[
        bool, typer.Option(help="Leave out a document that has its query's id, as BEIR does.")
    ] = False,
    missing: OnMissing = "raise",
    tag: Annotated[str, typer.Option(help="The name in the run's last column.")] = "adawidth",
    threads: Annotated[int | None, typer.Option(min=1, help="By default, every CPU.")] = None,
) -> None:
    """Rerank a TREC run.

    The best k of each query are written as another run.
    With --qrels, NDCG is reported before and after.
    """
    if output:
        output_file(output)  # fails now, and not after the work
        protect_inputs(output, [docs, queries, run, query_ids, ids, qrels])
    if alpha is not None:
        checked_number("--alpha", alpha, 0, 1)
    file = DocsFile(docs, ids, column, id_column)
    documents = Store.open(docs) if docs.is_dir() and not is_parquet(docs) else file.vectors()
    chosen = _named_plan(plan, documents)
    if alpha is not None and not isinstance(chosen, Exact | Prefix):
        note(f"--alpha needs every candidate's score, so --plan {plan} runs as exact")
        chosen = Exact()
    vectors, names = QueriesFile(queries, query_ids, query_column, query_id_column).read()
    judged = read_qrels(qrels) if qrels else None
    doc_ids, find = _names_and_finder(file, documents)
    before, shortlists = read_shortlists(run, names, find, missing, drop_self_matches)
    if isinstance(documents, Store):
        _warn_if_exact(plan, chosen, documents, k, map(len, shortlists.values()))
    if alpha and all(s <= 0 and not s % 1 for hits in before.values() for s in hits.values()):
        note(f"warning: --alpha mixes in minus the ranks of {run}; give it a column called `score`")
    if judged:
        _warn_of_unknown(judged, find, str(qrels))

    rows, after = list(shortlists), Run((query, {}) for query in before)
    for places in padded_batches([len(shortlists[row]) for row in rows]):
        batch = [rows[place] for place in places]
        lists = [list(shortlists[row]) for row in batch]
        depth = useful_k(k if alpha is None else None, lists, chosen)
        result = api.rerank(
            vectors[batch], documents, lists, depth, plan=chosen, metric=metric, threads=threads
        )
        if alpha is not None:
            first_stage = [list(shortlists[row].values()) for row in batch], lists
            weights = alpha, 1 - alpha
            result = fuse(first_stage, result, k=min(k, depth), weights=weights, method="linear")
        after |= to_run(result, [names[row] for row in batch], doc_ids)
    if isinstance(documents, Store) and documents.id_kind == "uuids":
        after = {query: _spelled_as(before[query], hits) for query, hits in after.items()}

    if output is None:
        sys.stdout.write(format_run(after, tag))
    else:
        write_run(output, after, tag)
        note(f"wrote the best {k} for each of {len(after)} queries to {output}")
    if judged:
        for name, ranking in (("before", before), ("after ", after)):
            quality = evaluate(ranking, judged, min(k, 10), drop_self_matches=drop_self_matches)
            note(f"{name}  {quality}")


def _spelled_as(given: dict[str, float], hits: dict[str, float]) -> dict[str, float]:
    """A store returns UUIDs in one spelling, but the qrels have the run's."""
    spellings = {canonical(name): name for name in given}
    return {spellings[name]: score for name, score in hits.items()}


def _named_plan(name: str, documents: Store | Array) -> Plan:
    saved = dict(documents.plans) if isinstance(documents, Store) else {}
    kind, _, width = name.partition("-")
    plans: dict[str, Plan] = {"exact": Exact(), **saved}
    if name in plans:
        return plans[name]
    if kind == "prefix" and width.isdecimal():
        return Prefix(int(width))
    raise ValueError(
        f"--plan {name} is unknown; pass {', '.join(plans)} or prefix-WIDTH, "
        "or fit more with `adawidth tune`"
    )


def _warn_if_exact(name: str, plan: Plan, store: Store, k: int, lengths: Iterable[int]) -> None:
    program = plan.program(store.backend.traits, k, False)
    fewest, most = program.depths
    if program.reason and (program.is_exact or not all(fewest <= n <= most for n in lengths)):
        where = "" if program.is_exact else " for some queries"
        note(f"warning: --plan {name} runs as exact{where}: {program.reason}")


def _names_and_finder(
    file: DocsFile, documents: Store | Array
) -> tuple[Sequence[int | str] | None, Finder]:
    """The name of each row, or None where the store knows its documents' names."""
    if not isinstance(documents, Store):
        names = file.names(len(documents)) or range(len(documents))
    elif not file.ids:
        return None, find_in_store(documents)
    elif documents.id_kind == "rows":
        # The file still lists the rows that have been removed.
        names = read_ids(file.ids, documents.backend.catalog.next_number)
        return names, lambda wanted: {
            name: row for name, row in rows_of(names, wanted).items() if row in documents
        }
    else:
        raise ValueError("this store has its own ids; leave out --ids")
    return names, partial(rows_of, names)


def _warn_of_unknown(judged: Judgements, find: Finder, source: str) -> None:
    named = set[str]().union(*judged.values())
    if unknown := named - find(named).keys():
        note(
            f"warning: {source} names {len(unknown)} unknown documents, such as "
            f"{min(unknown)!r}, which count as never found"
        )
