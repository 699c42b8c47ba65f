"""Documents at one moment, and the calls that score them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._util.arrays import (
    Array,
    Floats,
    Ids,
    Rows,
    Vectors,
    as_integer_ids,
    as_vectors,
    is_tensor,
    to_tensor,
)
from .._util.checks import check_result_size
from ..adapter import Adapter
from ..ids import Catalog
from .results import Cost, Prepared, RangeResult, Result
from .stages import Plan, Program, Traits

Queries: TypeAlias = Vectors | Prepared


class Backend:  # not an ABC, whose isinstance is slow enough to show in a small call
    """The public calls check every argument but the arrays, and then call one of these methods.

    `skip` makes unknown ids padding, and `threads` is 0 for all.
    """

    traits: Traits
    catalog: Catalog
    adapter: Adapter | None = None  # None for a plain matrix
    plans: Mapping[str, Plan] = MappingProxyType({})
    retired_plans: frozenset[str] = frozenset()  # names that a `refresh` took away

    @property
    def host(self) -> HostBackend:
        """The same documents, scored by the core. Plans are fitted there."""
        raise NotImplementedError

    def prepare(self, queries: Vectors, threads: int) -> Prepared:
        raise NotImplementedError

    def rerank(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Result:
        raise NotImplementedError

    def explain(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Cost:
        raise NotImplementedError

    def score(
        self, queries: Queries, candidates: Ids, start: int, stop: int, skip: bool, threads: int
    ) -> Floats:
        """The sums over [start, stop), in a new array of the candidates' shape."""
        raise NotImplementedError

    def search(
        self, queries: Queries, k: int, program: Program, scope: Scope, threads: int
    ) -> Result:
        raise NotImplementedError

    def range_search(
        self, queries: Queries, floor: float, limit: int, scope: Scope, threads: int
    ) -> RangeResult | None:
        """None if there are more than `limit` results."""
        raise NotImplementedError


class Scope(NamedTuple):
    """The rows that a search may return."""

    allowed: Rows | None = None  # ascending; None for all
    excluded: Rows | None = None  # for each query, padded with -1


class HostQueries(NamedTuple):
    """Queries as the core's calls take them."""

    vectors: Array
    prepared: bool
    threads: int


class HostBackend(Backend):
    """Turns arguments into arrays and ids into rows, and back. Subclasses work in rows alone."""

    own_ids: Catalog | None = None  # None where ids are row numbers

    @property
    def host(self) -> HostBackend:
        return self

    def rerank_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Floats, Rows]:
        raise NotImplementedError

    def explain_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Each query's mean width, bytes, pages, and whether the program gave way."""
        raise NotImplementedError

    def score_rows(
        self, queries: HostQueries, rows: Rows, start: int, stop: int, skip: bool
    ) -> Floats:
        raise NotImplementedError

    def estimate_rows(self, queries: HostQueries, program: Program, rows: Rows) -> Floats:
        """The sums and the bounds that each gate would see: (2, gates, queries, candidates)."""
        raise NotImplementedError

    def search_rows(
        self, queries: HostQueries, program: Program, k: int, scope: Scope, by_sums: bool = False
    ) -> tuple[Floats, Rows]:
        """With `by_sums`, the best by the first stage's sums, and not by their scores."""
        raise NotImplementedError

    def range_rows(
        self, queries: HostQueries, floor: float, limit: int, scope: Scope
    ) -> tuple[Rows, Floats, Rows] | None:
        raise NotImplementedError

    def prepare(self, queries: Vectors, threads: int) -> Prepared:
        space = self.traits.space
        if self.adapter is None:
            vectors = as_vectors(queries, "queries")
            return Prepared(to_tensor(vectors) if is_tensor(queries) else vectors, space)
        return Prepared(self.adapter.rotate(queries, "queries", space.width, threads), space)

    def rerank(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Result:
        asked, torch = self.host_queries(queries, threads)
        rows = self.shortlists(candidates, asked.vectors, skip)
        if rows.ndim == 2:
            check_result_size(len(rows), k)
        return Result(*self._outward(*self.rerank_rows(asked, program, rows, k, skip), torch))

    def explain(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Cost:
        asked, torch = self.host_queries(queries, threads)
        rows = self.shortlists(candidates, asked.vectors, skip)
        k = min(k, rows.shape[-1] + 1)  # any larger k reads the same
        figures = self.explain_rows(asked, program, rows, k, skip)
        convert: Callable[[Array], Any] = to_tensor if torch else np.asarray
        return cost_of(program, figures, convert, rows.ndim == 1)

    def score(
        self, queries: Queries, candidates: Ids, start: int, stop: int, skip: bool, threads: int
    ) -> Floats:
        asked, torch = self.host_queries(queries, threads)
        rows = self.shortlists(candidates, asked.vectors, skip)
        sums = self.score_rows(asked, rows, start, stop, skip)
        return to_tensor(sums) if torch else sums

    def search(
        self, queries: Queries, k: int, program: Program, scope: Scope, threads: int
    ) -> Result:
        asked, torch = self.host_queries(queries, threads)
        check_result_size(len(asked.vectors) if asked.vectors.ndim == 2 else 1, k)
        return Result(*self._outward(*self.search_rows(asked, program, k, scope), torch))

    def range_search(
        self, queries: Queries, floor: float, limit: int, scope: Scope, threads: int
    ) -> RangeResult | None:
        asked, torch = self.host_queries(queries, threads)
        found = self.range_rows(asked, floor, limit, scope)
        if found is None:
            return None
        offsets, scores, rows = found
        return RangeResult(
            to_tensor(offsets) if torch else offsets, *self._outward(scores, rows, torch)
        )

    def host_queries(self, queries: Queries, threads: int) -> tuple[HostQueries, bool]:
        """The queries, and whether they came as a tensor."""
        given = queries.values_for(self.traits.space) if isinstance(queries, Prepared) else queries
        vectors = as_vectors(given, "queries")
        torch = vectors is not given and is_tensor(given)
        return HostQueries(vectors, given is not queries, threads), torch

    def shortlists(self, candidates: Ids, queries: Array, skip: bool) -> Rows:
        """The candidates' rows, with as many axes as the queries."""
        catalog = self.own_ids
        rows = as_integer_ids(candidates) if catalog is None else catalog.to_rows(candidates, skip)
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

    def check_queries(self, queries: HostQueries) -> None:
        """Raise what the core would, for a back end that scores elsewhere."""
        space = self.traits.space
        dim = space.width if queries.prepared or self.adapter is None else self.adapter.dim
        _core.check_queries(queries.vectors, dim, space.metric)

    def check_shortlists(self, queries: HostQueries, rows: Rows, skip: bool) -> None:
        """Likewise."""
        if rows.ndim == 2 and len(rows) != len(queries.vectors):
            raise ValueError(
                f"candidates has {len(rows)} shortlists but queries has {len(queries.vectors)} "
                "rows; pass one shortlist for each query"
            )
        if not skip:
            catalog = self.catalog
            _core.check_candidates(rows, catalog.size, catalog.removed, self.adapter is None)

    def _outward(self, scores: Floats, rows: Rows, torch: bool) -> tuple[Floats, Array]:
        ids = rows if self.own_ids is None else self.own_ids.to_ids(rows)
        return (to_tensor(scores), to_tensor(ids)) if torch else (scores, ids)


def cost_of(
    program: Program, figures: Sequence[Any], convert: Callable[[Any], Any], flat: bool
) -> Cost:
    """From each query's mean width, bytes, pages, and whether the program gave way."""
    *reads, gave_way = figures
    as_exact = gave_way | bool(program.reason and program.is_exact)
    reason = program.reason if as_exact.any() else ""
    width, size, pages, exact = (convert(a)[0] if flat else convert(a) for a in (*reads, as_exact))
    return Cost.of((width, size), pages, exact, reason)
