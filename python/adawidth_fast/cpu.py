"""The CPU back end: hands checked arrays to the core."""

from collections.abc import Set
from functools import cache
from typing import Any, Protocol

import numpy as np

from . import _core
from ._util.arrays import (
    Array,
    Rows,
    as_documents,
    as_integer_ids,
    as_vectors,
    is_tensor,
    to_numpy,
    to_tensor,
)
from ._util.checks import Metric, check_result_size
from .contract import Backend, Cost, Prepared, Result, Space
from .plans import Plan


class IdMap(Protocol):
    """Translates between a user's ids and the rows that the core reads."""

    def to_rows(self, candidates: Any, skip: bool, name: str = ...) -> Rows:
        """-1 for padding. An unknown id is -1 too if `skip`, else IndexError."""

    def to_ids(self, rows: Rows) -> Array: ...


class View:
    """The documents as one call sees them. `ids` is None where ids are row numbers."""

    def __init__(self, documents: _core.Documents, ids: IdMap | None) -> None:
        self.documents, self.ids = documents, ids

    def shortlists(self, candidates: Any, queries: Array, skip: bool) -> Rows:
        """The candidates' rows, with as many axes as the queries."""
        rows = (
            as_integer_ids(candidates) if self.ids is None else self.ids.to_rows(candidates, skip)
        )
        if rows.ndim == queries.ndim:
            return rows
        if rows.size == 0 and len(queries) == 0:
            return rows.reshape(0, 0)
        if len(rows if rows.ndim == 2 else queries) != 1:
            raise ValueError(
                f"queries has shape {queries.shape} but candidates has shape {rows.shape}; "
                "pass one shortlist for each query (numpy.broadcast_to shares one)"
            )
        return rows.reshape(-1) if queries.ndim == 1 else rows[None]

    def allowed_rows(self, allow: Any) -> Rows:
        """The rows that `search` may return, ascending."""
        allow = list(allow) if isinstance(allow, Set) else allow
        given = to_numpy(allow, "allow")
        if given.ndim != 1:
            raise ValueError(f"allow has shape {given.shape}; pass one list of ids, or one mask")
        if given.dtype == bool:
            return self.masked_rows(given)
        if given.dtype.kind in "iu" and len(given) > 2 and given.min() >= 0 and given.max() <= 1:
            raise ValueError(
                f"allow has {len(given)} values, all 0 or 1, so it may be a mask or ids; "
                "pass allow.astype(bool) for a mask, or distinct ids"
            )
        rows = (
            as_integer_ids(allow, "allow")
            if self.ids is None
            else self.ids.to_rows(allow, True, "allow")
        )
        return np.sort(rows)

    def masked_rows(self, mask: Array) -> Rows:
        check_mask_size(mask, len(self.documents))
        return np.flatnonzero(mask)

    def result(self, scores: Array, rows: Rows, torch: bool) -> Result:
        ids = rows if self.ids is None else self.ids.to_ids(rows)
        return Result(to_tensor(scores), to_tensor(ids)) if torch else Result(scores, ids)


def check_mask_size(mask: Array, size: int) -> None:
    if len(mask) != size:
        raise ValueError(
            f"allow is a mask of {len(mask)} values but there are {size} documents; "
            "pass one value for each, or pass the allowed ids"
        )


def as_cost(costs: tuple[Array, Array], queries: Array, torch: bool) -> Cost:
    """A batch's costs in the form that its queries came in."""
    shaped = [to_tensor(cost) if torch else cost for cost in costs]
    return Cost(*(cost[0] if queries.ndim == 1 else cost for cost in shaped))


class CpuBackend(Backend):
    _view: View  # replaced whole and read once per call, so a call sees one snapshot

    def _queries(self, queries: Any) -> tuple[Array, bool, bool]:
        """The vectors, whether they are prepared, and whether they came as a tensor."""
        prepared = type(queries) is Prepared
        if prepared:
            queries = queries.values_for(self._space)
        vectors = as_vectors(queries, "queries")
        return vectors, prepared, vectors is not queries and is_tensor(queries)

    def _rerank(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Result:
        view = self._view
        vectors, prepared, torch = self._queries(queries)
        rows = view.shortlists(candidates, vectors, skip)
        if vectors.ndim == 2:
            check_result_size(len(vectors), k)
        found = _core.rerank(
            view.documents, plan._native, vectors, prepared, rows, k, skip, threads
        )
        return view.result(*found, torch)

    def _search(self, queries: Any, k: int, plan: Plan, allow: Any, threads: int) -> Result:
        view = self._view
        vectors, prepared, torch = self._queries(queries)
        check_result_size(len(vectors) if vectors.ndim == 2 else 1, k)
        rows = None if allow is None else view.allowed_rows(allow)
        found = _core.search(view.documents, plan._native, vectors, prepared, rows, k, threads)
        return view.result(*found, torch)

    def _explain(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Cost:
        view = self._view
        vectors, prepared, torch = self._queries(queries)
        rows = view.shortlists(candidates, vectors, skip)
        k = min(k, rows.shape[-1] + 1)  # any larger k reads the same
        costs = _core.explain(
            view.documents, plan._native, vectors, prepared, rows, k, skip, threads
        )
        return as_cost(costs, vectors, torch)

    def _score(
        self, queries: Any, candidates: Any, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        view = self._view
        vectors, prepared, torch = self._queries(queries)
        rows = view.shortlists(candidates, vectors, skip)
        sums = _core.score(view.documents, vectors, prepared, rows, start, stop, skip, threads)
        return to_tensor(sums) if torch else sums


@cache  # a matrix is wrapped on every call, so this shows in a small one
def _plain_space(metric: Metric, width: int) -> Space:
    return Space(None, metric, width)


class CpuMatrix(CpuBackend):
    """A user's matrix, read in place."""

    def __init__(self, docs: Any, metric: Metric) -> None:
        matrix = as_documents(docs)
        self._view = View(_core.Documents(matrix, metric == "cosine"), None)
        self._space = _plain_space(metric, matrix.shape[1])
