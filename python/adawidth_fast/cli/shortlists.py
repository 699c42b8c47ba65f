"""Named queries, and a TREC run as their candidates: what `rerank` and `tune` both read."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._util.arrays import Array
from ..formats import Run, read_ids, read_run, read_vectors
from ..integrations.names import as_ids
from ..store import Store
from .options import MissingName

Finder: TypeAlias = Callable[[set[str]], dict[str, Any]]  # the ids of those names that are known


def read_queries(path: Path, ids: Path | None) -> tuple[Array, Sequence[Any]]:
    vectors = read_vectors(path, "queries")
    for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
        raise ValueError(f"row {row} of {path} holds NaN or infinity; embed that query again")
    return vectors, read_ids(ids, len(vectors)) if ids else range(len(vectors))


def find_in_store(store: Store) -> Finder:
    def find(names: set[str]) -> dict[str, Any]:
        pairs = zip(names, as_ids(store, list(names), "skip"), strict=True)
        return {name: id_ for name, id_ in pairs if id_ in store}

    return find


def find_in_list(doc_ids: Sequence[Any]) -> Finder:
    """Finds rows."""
    return lambda names: {name: row for row, name in enumerate(map(str, doc_ids)) if name in names}


def read_shortlists(
    path: Path,
    query_ids: Sequence[Any],
    find: Finder,
    missing: MissingName,
    drop_self_matches: bool = False,
) -> tuple[Run, dict[int, list[Any]]]:
    """The run, and {query row: its candidates} in the run's order."""
    run, rows = read_run(path), {str(name): row for row, name in enumerate(query_ids)}
    if unknown := [query for query in run if query not in rows]:
        raise ValueError(
            f"{path} has {len(unknown)} queries with no vector, such as {unknown[0]!r}; "
            "pass --query-ids with the id of each row of the queries"
        )
    names = set().union(*run.values())
    ids = find(names)
    if strangers := names - ids.keys():
        fault = f"{path} names {len(strangers)} unknown documents, such as {min(strangers)!r}"
        if not ids:
            raise ValueError(f"{fault}, and no known one; pass the documents' ids with --ids")
        if missing is not MissingName.skip:
            raise ValueError(f"{fault}; check --ids, or pass --missing skip to leave them out")
        warnings.warn(f"{fault}, which are left out", stacklevel=1)
    return run, {
        rows[query]: [
            ids[name] for name in hits if name in ids and not (drop_self_matches and name == query)
        ]
        for query, hits in run.items()
    }
