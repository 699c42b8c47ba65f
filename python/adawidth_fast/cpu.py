"""The CPU back end: hands checked arrays to the core."""

from dataclasses import dataclass
from typing import Any, Protocol

from . import _core
from .arrays import Array, Rows, as_documents, as_integer_ids, as_vectors, is_tensor, to_tensor
from .backend import Backend, Cost, Prepared, Result, Space
from .checks import Metric
from .plans import Plan

MAX_RESULTS = 2**30  # queries x k: 13 GB of scores and ids


class IdMap(Protocol):
    """Translates between a user's ids and the rows that the core reads."""

    def to_rows(self, candidates: Any, skip: bool) -> Rows:
        """-1 for padding. An unknown id is -1 too if `skip`, else IndexError."""

    def to_ids(self, rows: Rows) -> Array: ...


@dataclass(frozen=True, eq=False)
class View:
    """The documents as one call sees them. `ids` is None where ids are row numbers."""

    documents: _core.Documents
    ids: IdMap | None


def check_result_size(queries: int, k: int) -> None:
    if queries * k > MAX_RESULTS:
        raise ValueError(
            f"k={k} for {queries} queries makes more than {MAX_RESULTS} results; "
            "lower k or split the batch"
        )


class CpuBackend(Backend):
    _view: View  # replaced whole and read once per call, so a call sees one snapshot

    def _arrays(
        self, queries: Any, candidates: Any, ids: IdMap | None, skip: bool
    ) -> tuple[Array, bool, Rows, bool]:
        """The queries, whether they are prepared, the candidates' rows, and whether to give torch."""
        prepared = type(queries) is Prepared
        if prepared:
            queries = queries.values_for(self._space)
        vectors = as_vectors(queries, "queries")
        rows = as_integer_ids(candidates) if ids is None else ids.to_rows(candidates, skip)
        if rows.ndim != vectors.ndim:
            if rows.size == 0 and len(vectors) == 0:
                rows = rows.reshape(0, 0)
            elif (rows if rows.ndim == 2 else vectors).shape[0] != 1:
                raise ValueError(
                    f"queries has shape {vectors.shape} but candidates has shape {rows.shape}; "
                    "pass one shortlist for each query (numpy.broadcast_to shares one)"
                )
            else:
                rows = rows[0] if vectors.ndim == 1 else rows[None]
        return vectors, prepared, rows, vectors is not queries and is_tensor(queries)

    def _rerank(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Result:
        view = self._view
        documents, ids = view.documents, view.ids
        vectors, prepared, rows, torch = self._arrays(queries, candidates, ids, skip)
        if vectors.ndim == 2:
            check_result_size(len(vectors), k)
        scores, found = _core.rerank(
            documents, plan._native, vectors, prepared, rows, k, skip, threads
        )
        if ids is not None:
            found = ids.to_ids(found)
        return Result(to_tensor(scores), to_tensor(found)) if torch else Result(scores, found)

    def _explain(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Cost:
        view = self._view
        documents, ids = view.documents, view.ids
        vectors, prepared, rows, torch = self._arrays(queries, candidates, ids, skip)
        k = min(k, rows.shape[-1] + 1)  # any larger k reads the same
        costs = _core.explain(documents, plan._native, vectors, prepared, rows, k, skip, threads)
        shaped = [to_tensor(cost) if torch else cost for cost in costs]
        return Cost(*(cost[0] if vectors.ndim == 1 else cost for cost in shaped))

    def _score(
        self, queries: Any, candidates: Any, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        view = self._view
        documents, ids = view.documents, view.ids
        vectors, prepared, rows, torch = self._arrays(queries, candidates, ids, skip)
        sums = _core.score(documents, vectors, prepared, rows, start, stop, skip, threads)
        return to_tensor(sums) if torch else sums


class CpuMatrix(CpuBackend):
    """A user's matrix, read in place."""

    def __init__(self, docs: Any, metric: Metric) -> None:
        matrix = as_documents(docs)
        self._view = View(_core.Documents(matrix, metric == "cosine"), None)
        self._space = Space(None, metric, matrix.shape[1])
