"""`adawidth rerank`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import api
from ..evaluation import evaluate, to_run
from ..formats import Run, format_run, read_doc_ids, read_ids, read_qrels, read_vectors, write_run
from ..formats.text import output_file
from ..plans import Exact, Plan, Prefix
from ..store import Store
from .options import K, MetricName, MissingName, OnMissing, QrelsFile, QueryIds
from .output import note
from .shortlists import find_in_list, find_in_store, read_queries, read_shortlists

_BATCH = 1024


def rerank(
    docs: Annotated[Path, typer.Argument(help="A store, or the documents' vectors (.npy).")],
    queries: Annotated[Path, typer.Argument(help="The queries' vectors (.npy).")],
    run: Annotated[Path, typer.Argument(help="The shortlists, as a TREC run.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="By default, standard output.")
    ] = None,
    query_ids: QueryIds = None,
    ids: Annotated[
        Path | None, typer.Option(help="The documents' ids, if DOCS does not have its own.")
    ] = None,
    k: K = 10,
    plan: Annotated[
        str, typer.Option(help="exact, prefix-WIDTH, or a plan saved in the store.")
    ] = "exact",
    metric: Annotated[
        MetricName | None, typer.Option(help="For .npy documents; ip by default.")
    ] = None,
    qrels: QrelsFile = None,
    drop_self_matches: Annotated[
        bool, typer.Option(help="Leave out a document that has its query's id, as BEIR does.")
    ] = False,
    missing: OnMissing = MissingName.refuse,
    tag: Annotated[str, typer.Option(help="The name in the run's last column.")] = "adawidth",
    threads: Annotated[int | None, typer.Option(min=1, help="By default, every CPU.")] = None,
) -> None:
    """Rerank a TREC run.

    The best k of each query are written as another run.
    With --qrels, NDCG is reported before and after.
    """
    if output:
        target = output_file(output)  # fails now, and not after the work
        inputs = {path.resolve() for path in (docs, queries, query_ids, ids, qrels) if path}
        if inputs & {target, target.parent}:
            raise ValueError(f"--output {output} would overwrite an input; name another file")
    documents: Any = Store.open(docs) if docs.is_dir() else read_vectors(docs)
    chosen = _named_plan(plan, documents)
    vectors, names = read_queries(queries, query_ids)
    judged = read_qrels(qrels) if qrels else None
    doc_ids = _row_names(docs, documents, ids)
    find = find_in_store(documents) if doc_ids is None else find_in_list(doc_ids)
    before, shortlists = read_shortlists(run, names, find, missing, drop_self_matches)
    if judged:
        named = set[str]().union(*judged.values())
        if unknown := named - find(named).keys():
            note(
                f"warning: {qrels} names {len(unknown)} unknown documents, such as "
                f"{min(unknown)!r}, which count as never found"
            )

    rows, after = list(shortlists), Run()
    if isinstance(chosen, Exact | Prefix):  # a k far past the shortlists would only be padding
        depth = min(k, max(1, *map(len, shortlists.values())))
    else:
        depth = k
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        result = api.rerank(
            vectors[batch],
            documents,
            [shortlists[row] for row in batch],
            depth,
            plan=chosen,
            metric=None if metric is None else metric.value,
            threads=threads,
        )
        after |= to_run(result, [names[row] for row in batch], doc_ids)

    if output is None:
        sys.stdout.write(format_run(after, tag))
    else:
        write_run(output, after, tag)
        note(f"wrote the best {k} for each of {len(after)} queries to {output}")
    if judged:
        for name, ranking in (("before", before), ("after ", after)):
            quality = evaluate(ranking, judged, min(k, 10), drop_self_matches=drop_self_matches)
            note(f"{name}  {quality}")


def _named_plan(name: str, documents: Any) -> Plan:
    saved = dict(getattr(documents, "plans", {}))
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


def _row_names(docs: Path, documents: Any, ids: Path | None) -> Any:
    """The name of each row, or None where the store knows its documents' names."""
    if not isinstance(documents, Store):
        return read_doc_ids(docs, ids, len(documents)) or range(len(documents))
    if ids and documents.id_kind != "rows":
        raise ValueError("this store has its own ids; leave out --ids")
    return read_ids(ids, int(documents.ids.max(initial=-1)) + 1) if ids else None
