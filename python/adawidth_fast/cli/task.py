"""The three kinds of input that `adawidth tune` takes, as one set of arguments."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..formats import (
    Dataset,
    qrels_by_row,
    read_beir,
    read_doc_ids,
    read_npz,
    read_qrels,
    read_vectors,
)
from .options import MissingName
from .shortlists import find_in_list, read_queries, read_shortlists


@dataclass(frozen=True)
class Query:
    """Its documents are rows."""

    name: Any
    vector: Array
    grades: dict[int, int] | None = None
    held_out: bool = False
    shortlist: list[int] | None = None


@dataclass(frozen=True)
class Task:
    docs: Array
    doc_ids: Sequence[Any] | None
    queries: list[Query]

    @property
    def doc_names(self) -> Sequence[Any]:
        return self.doc_ids or range(len(self.docs))

    def with_shortlists(self, run: Path, missing: MissingName) -> Task:
        names = [query.name for query in self.queries]
        _, lists = read_shortlists(run, names, find_in_list(self.doc_names), missing)
        kept = [replace(self.queries[row], shortlist=lists[row]) for row in sorted(lists)]
        if absent := len(names) - len(kept):
            warnings.warn(f"{absent} queries are not in {run}, and are left out", stacklevel=1)
        return replace(self, queries=kept)

    def arguments(self, drop_self_matches: bool) -> dict[str, Any]:
        """For `tuning.tune`, which takes documents by id."""
        ids, queries = self.doc_names, self.queries
        qrels = {
            row: {ids[doc]: grade for doc, grade in query.grades.items()}
            for row, query in enumerate(queries)
            if query.grades
        }
        held_out = [row for row, query in enumerate(queries) if query.held_out]
        arguments = {
            "docs": self.docs,
            "ids": self.doc_ids,
            "queries": np.stack([query.vector for query in queries]),
            "qrels": qrels or None,
            "held_out": held_out if 0 < len(held_out) < len(queries) else None,
        }
        if queries[0].shortlist is not None:
            arguments["candidates"] = [[ids[doc] for doc in q.shortlist or ()] for q in queries]
        if drop_self_matches:
            names = [str(query.name) for query in queries]
            rows = find_in_list(ids)(set(names))
            arguments["self_ids"] = [ids[rows[name]] if name in rows else None for name in names]
        return arguments


def read_task(
    docs: Path,
    queries: Path | None,
    ids: Path | None,
    query_ids: Path | None,
    qrels: Path | None,
    model: str | None,
    max_tokens: int | None,
) -> Task:
    docs.stat()
    if (model or max_tokens) and not docs.is_dir():
        raise ValueError(f"--model and --max-tokens embed a BEIR folder, but {docs} is a file")
    if queries and not docs.is_dir():
        vectors = read_vectors(docs)
        doc_ids = read_doc_ids(docs, ids, len(vectors))
        asked, names = read_queries(queries, query_ids)
        judged = {}
        if qrels:
            doc_names = doc_ids or range(len(vectors))
            judged = qrels_by_row(read_qrels(qrels), names, doc_names, str(qrels))
        listed = [Query(name, asked[row], judged.get(row)) for row, name in enumerate(names)]
        return Task(vectors, doc_ids, listed)

    if not docs.is_dir() and docs.suffix.lower() != ".npz":
        raise ValueError(f"tuning needs sample queries too; run `adawidth tune {docs} QUERIES.npy`")
    if queries or ids or query_ids or qrels:
        raise ValueError(
            f"{docs} brings its own queries, ids and qrels; leave out QUERIES, --ids, "
            "--query-ids and --qrels, or pass the documents as .npy"
        )
    if not docs.is_dir():
        return _from_dataset(read_npz(docs), docs)
    if not model:
        raise ValueError(
            f"{docs} is a folder, which is read as BEIR texts; name a model to embed them with, "
            "such as --model sentence-transformers/all-MiniLM-L6-v2"
        )
    return _from_dataset(read_beir(docs, model, max_tokens=max_tokens), docs)


def _from_dataset(data: Dataset, source: Path) -> Task:
    queries: list[Query] = []
    for split in (data.train, data.test):
        if split is not None:
            names = split.ids or range(len(queries), len(queries) + len(split.queries))
            queries += [
                Query(name, split.queries[row], (split.qrels or {}).get(row), split is data.test)
                for row, name in enumerate(names)
            ]
    if not queries:
        raise ValueError(f"{source} has no train_queries or test_queries; add some, or QUERIES")
    return Task(data.docs, data.doc_ids, queries)
