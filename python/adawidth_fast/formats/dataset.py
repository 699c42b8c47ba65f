"""An embedded retrieval task: documents, and judged queries for training and testing."""

import warnings
from collections.abc import Container, Iterable
from typing import NamedTuple

from .._util.arrays import Array, by_position
from .._util.files import PathLike
from .trec import Judgements
from .vectors import Names, checked_ids, checked_vectors, read_arrays

_PARTS = ("queries", "ids", "qrels")
_NAMES = ("docs", "doc_ids", *(f"{split}_{part}" for split in ("train", "test") for part in _PARTS))


class Split(NamedTuple):
    queries: Array
    ids: Names | None
    qrels: dict[int, dict[int, int]] | None  # {query row: {document row: grade}}


class Dataset(NamedTuple):
    """A split that the source lacks is None."""

    docs: Array
    doc_ids: Names | None
    train: Split | None
    test: Split | None


def read_npz(path: PathLike) -> Dataset:
    """Read `docs` and, where present, `doc_ids` and `{train,test}_{queries,ids,qrels}`.

    Qrels are rows of (query row, document row, grade).
    """
    arrays = read_arrays(path, *_NAMES)
    if "docs" not in arrays:
        raise ValueError(
            f"{path} is not a data set; write one with "
            "numpy.savez(path, docs=..., train_queries=..., test_queries=...)"
        )

    def ids(name: str, count: int) -> Names | None:
        return checked_ids(arrays[name], count, f"{name} in {path}") if name in arrays else None

    def split(name: str) -> Split | None:
        if f"{name}_queries" not in arrays:
            return None
        queries = checked_vectors(arrays[f"{name}_queries"], f"{name}_queries in {path}")
        table, source = arrays.get(f"{name}_qrels"), f"{name}_qrels in {path}"
        qrels = None if table is None else _nested(table, len(queries), len(docs), source)
        return Split(queries, ids(f"{name}_ids", len(queries)), qrels)

    docs = checked_vectors(arrays["docs"], f"docs in {path}")
    return Dataset(docs, ids("doc_ids", len(docs)), split("train"), split("test"))


def _nested(table: Array, queries: int, docs: int, source: str) -> dict[int, dict[int, int]]:
    form = "save integer rows of (query row, document row, grade)"
    if table.dtype.kind not in "iu" or table.shape[1:] != (3,):
        raise ValueError(f"{source} is {table.dtype} of shape {table.shape}; {form}")
    qrels: dict[int, dict[int, int]] = {}
    for query, doc, grade in table.tolist():
        if not (0 <= query < queries and 0 <= doc < docs):
            raise ValueError(
                f"{source} has the row {[query, doc, grade]}, but there are {queries} queries "
                f"and {docs} documents; {form}"
            )
        qrels.setdefault(query, {})[doc] = grade
    return qrels


def rows_of(ids: Iterable[object], wanted: Container[str]) -> dict[str, int]:
    """Where those of the `wanted` names stand that are among `ids`."""
    names = map(str, by_position(ids, "ids"))
    return {name: row for row, name in enumerate(names) if name in wanted}


def qrels_by_row(
    qrels: Judgements, query_ids: Iterable[object], doc_ids: Iterable[object], source: str = "qrels"
) -> dict[int, dict[int, int]]:
    """Translate names to rows. Judgements of unknown names are left out, with a warning."""
    query_rows = rows_of(query_ids, qrels)
    doc_rows = rows_of(doc_ids, {doc for grades in qrels.values() for doc in grades})
    found: dict[int, dict[int, int]] = {}
    unknown: dict[str, list[str]] = {"queries": [], "documents": []}
    for query, grades in qrels.items():
        for doc, grade in grades.items():
            if query not in query_rows:
                unknown["queries"].append(query)
            elif doc not in doc_rows:
                unknown["documents"].append(doc)
            else:
                found.setdefault(query_rows[query], {})[doc_rows[doc]] = grade
    faults = " and ".join(
        f"{len(names)} judgements of unknown {kind} (such as {names[0]!r})"
        for kind, names in unknown.items()
        if names
    )
    if not found:
        raise ValueError(
            f"{source} has only {faults or 'a header'}; "
            "pass the id lists of the queries and documents that it names"
        )
    if faults:
        warnings.warn(f"{source} has {faults}, which are left out", stacklevel=2)
    return found
