"""The three kinds of input that `adawidth tune` takes, as one set of arguments."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.checks import Missing
from ..embedding import Encoder
from ..formats import Dataset, qrels_by_row, read_beir, read_npz, read_qrels
from ..formats.dataset import rows_of
from ..formats.parquet import is_parquet
from .files import DocsFile, QueriesFile
from .shortlists import Shortlist, read_shortlists


@dataclass(frozen=True)
class Query:
    """Its documents are rows."""

    name: int | str
    vector: Array
    grades: dict[int, int] | None = None
    held_out: bool = False
    shortlist: Shortlist | None = None


@dataclass(frozen=True)
class Task:
    docs: Array
    doc_ids: Sequence[int | str] | None
    queries: list[Query]

    @property
    def doc_names(self) -> Sequence[int | str]:
        return self.doc_ids or range(len(self.docs))

    def with_shortlists(self, run: Path, missing: Missing) -> Task:
        names = [query.name for query in self.queries]
        _, lists = read_shortlists(run, names, partial(rows_of, self.doc_names), missing)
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
        arguments: dict[str, Any] = {
            "docs": self.docs,
            "ids": self.doc_ids,
            "queries": np.stack([query.vector for query in queries]),
            "qrels": qrels or None,
            "held_out": held_out if 0 < len(held_out) < len(queries) else None,
        }
        if queries[0].shortlist is not None:
            shortlists = [query.shortlist or {} for query in queries]
            arguments["candidates"] = [[ids[int(row)] for row in hits] for hits in shortlists]
            arguments["candidate_scores"] = [list(hits.values()) for hits in shortlists]
        if drop_self_matches:
            names = [str(query.name) for query in queries]
            by_name = {str(doc): doc for doc in ids}
            arguments["self_ids"] = list(map(by_name.get, names))
        return arguments


def read_task(
    docs: DocsFile, queries: QueriesFile | None, qrels: Path | None, encoder: Encoder | None
) -> Task:
    path = docs.path
    path.stat()
    if (path / "manifest.json").exists():
        raise ValueError(
            f"{path} is a store, and tuning builds a new one; pass the documents' vectors (.npy "
            "or .parquet), or call Cascade.fit on the store"
        )
    if encoder and not path.is_dir():
        raise ValueError(f"--model embeds a BEIR folder, but {path} is a file; leave it out")
    if queries and (is_parquet(path) or not path.is_dir()):
        vectors = docs.vectors()
        doc_ids = docs.names(len(vectors))
        asked, names = queries.read()
        judged = {}
        if qrels:
            doc_names = doc_ids or range(len(vectors))
            judged = qrels_by_row(read_qrels(qrels), names, doc_names, str(qrels))
        listed = [Query(name, asked[row], judged.get(row)) for row, name in enumerate(names)]
        return Task(vectors, doc_ids, listed)

    if not path.is_dir() and path.suffix.lower() != ".npz":
        raise ValueError(f"tuning needs sample queries too; run `adawidth tune {path} QUERIES.npy`")
    if queries or docs.ids or qrels:
        raise ValueError(
            f"{path} brings its own queries, ids and qrels; leave out QUERIES, --ids and --qrels, "
            "or pass the documents as .npy"
        )
    if not path.is_dir():
        return _from_dataset(read_npz(path), path)
    if not encoder:
        raise ValueError(
            f"{path} is a folder, which is read as BEIR texts; name a model to embed them with, "
            "such as --model sentence-transformers/all-MiniLM-L6-v2"
        )
    return _from_dataset(read_beir(path, encoder), path)


def _from_dataset(data: Dataset, source: Path) -> Task:
    queries: list[Query] = []
    for split in (data.train, data.test):
        if split is not None:
            numbers = range(len(queries), len(queries) + len(split.queries))
            names: Sequence[int | str] = split.ids or numbers
            queries += [
                Query(name, split.queries[row], (split.qrels or {}).get(row), split is data.test)
                for row, name in enumerate(names)
            ]
    if not queries:
        raise ValueError(f"{source} has no train_queries or test_queries; add some, or QUERIES")
    return Task(data.docs, data.doc_ids, queries)
