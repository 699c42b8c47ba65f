"""A TREC run as its queries' candidates: what `rerank`, `tune` and `info` all read."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from .._util.checks import Missing
from ..formats import Run, read_run
from ..integrations.names import as_ids
from ..store import Store

Finder: TypeAlias = Callable[[set[str]], Mapping[str, int | str]]  # the known names' ids
Shortlist: TypeAlias = dict[int | str, float]  # {id: the run's score}


def find_in_store(store: Store) -> Finder:
    def find(names: set[str]) -> dict[str, int | str]:
        ids: Sequence[int | str] = as_ids(store, names, "skip")
        pairs = zip(names, ids, strict=True)
        return {name: id_ for name, id_ in pairs if id_ in store}

    return find


def read_shortlists(
    path: Path,
    query_ids: Iterable[int | str],
    find: Finder,
    missing: Missing,
    drop_self_matches: bool = False,
) -> tuple[Run, dict[int, Shortlist]]:
    """The run, and {query row: its candidates} in the run's order."""
    run, rows = read_run(path), {str(name): row for row, name in enumerate(query_ids)}
    if unknown := [query for query in run if query not in rows]:
        raise ValueError(
            f"{path} has {len(unknown)} queries with no vector, such as {unknown[0]!r}; "
            "pass --query-ids or --query-id-column with the id of each row of the queries"
        )
    names = set().union(*run.values())
    ids = find(names)
    if strangers := names - ids.keys():
        fault = f"{path} names {len(strangers)} unknown documents, such as {min(strangers)!r}"
        if not ids:
            raise ValueError(
                f"{fault}, and no known one; pass the documents' ids with --ids or --id-column"
            )
        if missing != "skip":
            raise ValueError(f"{fault}; check --ids, or pass --missing skip to leave them out")
        warnings.warn(f"{fault}, which are left out", stacklevel=1)
    return run, {
        rows[query]: {
            ids[name]: score
            for name, score in hits.items()
            if name in ids and not (drop_self_matches and name == query)
        }
        for query, hits in run.items()
    }
