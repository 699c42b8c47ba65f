"""Reranks documents by name, as run files and frameworks give them, whatever the store's ids."""

import os
from collections.abc import Sequence
from typing import Any

from .._util.checks import Missing
from ..api import rerank
from ..plans import Plan


def as_ids(docs: Any, names: Sequence[Any], missing: Missing) -> list[Any]:
    """`names` in the type that the ids of `docs` have: "7" is 7 where those are integers."""
    if isinstance(docs, str | os.PathLike):
        raise TypeError(f"store={docs!r} is a path; pass Store.open({docs!r})")
    if getattr(docs, "id_kind", None) == "strings":
        return list(map(str, names))
    ids = []
    for name in map(str, names):
        if name.isascii() and name.isdigit() and len(name) < 20 and str(row := int(name)) == name:
            ids.append(row)
        elif missing == "skip":
            ids.append(-1)
        else:
            raise IndexError(
                f"the document {name!r} is unknown, as these documents' ids are integers; "
                "give the store the documents' names as its ids"
            )
    return ids


def best_places(
    queries: Any,
    docs: Any,
    shortlists: Sequence[Sequence[Any]],
    k: int,
    plan: Plan | str | None,
    missing: Missing,
) -> list[list[tuple[int, float]]]:
    """For each query, its best candidates as (place in the shortlist, score)."""
    candidates = [as_ids(docs, names, missing) for names in shortlists]
    scores, found = rerank(queries, docs, candidates, k, plan=plan, missing=missing)
    best = []
    for ids, hits, values in zip(candidates, found.tolist(), scores.tolist(), strict=True):
        places = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
        places.pop(-1, None)
        pairs = zip(hits, values, strict=True)
        best.append([(places[hit], score) for hit, score in pairs if hit in places])
    return best
