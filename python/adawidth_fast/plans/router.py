"""Per-query widening: boosted trees read the first ranking and choose a width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .. import _core
from .._util.arrays import Array, Floats
from .._util.checks import Missing
from .._util.qrels import Qrels
from ..contract import Space
from .base import Plan, check_fitted_space


@dataclass(frozen=True, eq=False)
class Router(Plan):
    """Rank at `widths[0]`, and widen the queries that are predicted to gain. Make one with `fit`.

    Each later width has a sum of complete binary trees that predicts its gain in NDCG@10. A query
    takes the width whose gain most exceeds `price` times its extra coordinates, if any does.
    """

    space: Space
    widths: tuple[int, ...]
    price: float
    mean_width: float  # as realised on the queries that it was fitted to
    features: Array = field(repr=False)  # uint8, (len(widths) - 1, trees, 2**depth - 1)
    thresholds: Floats = field(repr=False)  # the same shape; at most this goes left
    leaves: Floats = field(repr=False)  # (len(widths) - 1, trees, 2**depth)

    @staticmethod
    def fit(
        store: Any,
        queries: Any,
        candidates: Any,
        qrels: Qrels | None = None,
        mean_width: float | None = None,
        *,
        rho: float | None = None,
        widths: Sequence[int] | None = None,
        missing: Missing = "raise",
    ) -> Router:
        """Fit the trees, and the price that meets a budget. Needs scikit-learn; serving does not.

        Args:
            store: the store that the plan will run on.
            queries: a sample like those to come, and not used to train the adapter.
            candidates: their shortlists.
            qrels: {query row: {document id: grade}}. The full-width ranking teaches as well, or
                alone if there are no labels.
            mean_width: the budget. By default midway between the first two widths, so 96.
            rho: the share of queries to widen, as the budget instead.
            widths: the first stage's width and those to widen to; (64, 128, 256) by default.
            missing: as for `rerank`.
        """
        from .routing import fit_router

        return fit_router(store, queries, candidates, qrels, mean_width, rho, widths, missing)

    @cached_property
    def _native(self) -> _core.Plan:
        forest = _core.Forest(self.features, self.thresholds, self.leaves)
        return _core.Plan.router(self.widths, forest, self.price)

    def _for(self, space: Space, k: int) -> Plan:
        check_fitted_space(self, self.space, space)
        return self
