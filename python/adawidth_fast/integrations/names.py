"""Reranks documents by name, as run files and frameworks give them, whatever the store's ids."""

import os
from collections.abc import Iterable, Sequence
from uuid import UUID

from .._util.arrays import LARGEST_ID, Vectors, as_matrix
from .._util.checks import Missing
from .._util.matrices import on_host
from .._util.shortlists import padded_batches
from ..api import Searchable, rerank
from ..contract import BaseStore, Prepared
from ..ids import canonical
from ..plans import Exact, Plan, Prefix

_MOST_DIGITS = len(str(LARGEST_ID))


def as_ids(docs: Searchable, names: Iterable[object], missing: Missing) -> list[int] | list[str]:
    """`names` in the type that the ids of `docs` have: "7" is 7 where those are integers."""
    if isinstance(docs, str | os.PathLike):
        raise TypeError(f"store={docs!r} is a path; pass Store.open({docs!r})")
    texts = list(map(str, names))
    if isinstance(docs, BaseStore) and docs.id_kind in ("strings", "uuids"):
        return texts
    ids = list(map(_integer_id, texts))
    if missing != "skip" and -1 in ids:
        raise IndexError(
            f"the document {texts[ids.index(-1)]!r} is unknown, as these documents' ids are "
            "integers; give the store the documents' names as its ids"
        )
    return ids


def _integer_id(name: str) -> int:
    """The id that is written so, or -1."""
    if not (name.isascii() and name.isdigit() and len(name) <= _MOST_DIGITS):
        return -1
    number = int(name)
    return number if number <= LARGEST_ID and str(number) == name else -1


def best_places(
    queries: Vectors | Prepared,
    docs: Searchable,
    shortlists: Sequence[Iterable[object]],
    k: int | None,
    plan: Plan | str | None,
    missing: Missing,
) -> list[list[tuple[int, float]]]:
    """For each query, its best k candidates (all for None) as (place in the shortlist, score)."""
    if not isinstance(queries, Prepared):
        queries = as_matrix(on_host(queries), "queries")
    candidates = [as_ids(docs, names, missing) for names in shortlists]
    if len(queries) != len(candidates):
        raise ValueError(
            f"there are {len(queries)} vectors for {len(candidates)} queries; pass one for each"
        )
    best: list[list[tuple[int, float]]] = [[] for _ in candidates]
    for batch in padded_batches(list(map(len, candidates))):
        lists = [candidates[query] for query in batch]
        depth = useful_k(k, lists, plan)
        scores, found = rerank(queries[batch], docs, lists, depth, plan=plan, missing=missing)
        for query, ids, hits, values in zip(
            batch, lists, found.tolist(), scores.tolist(), strict=True
        ):
            places = _first_places(ids)
            if isinstance(hits[0], UUID):
                hits = [hit and str(hit) for hit in hits]
                if not places.keys() >= set(hits) - {None}:  # some were spelled otherwise
                    places = _first_places(list(map(canonical, ids)))
            pairs = zip(hits, values, strict=True)
            best[query] = [(places[hit], score) for hit, score in pairs if hit in places]
    return best


def _first_places(ids: Sequence[object]) -> dict[object, int]:
    places = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
    places.pop(-1, None)
    return places


def useful_k(k: int | None, lists: Sequence[Sequence[object]], plan: Plan | str | None) -> int:
    """No more than the longest list has, unless the plan may have been fitted for `k`."""
    longest = max(1, *map(len, lists))
    if k is None:
        return longest
    return min(k, longest) if plan is None or isinstance(plan, Exact | Prefix) else k
