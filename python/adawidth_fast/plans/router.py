"""Per-query widening: boosted trees read the first ranking and choose a width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._util.arrays import Array, Floats, Ids
from .._util.checks import Missing
from .._util.qrels import Qrels
from ..contract import BaseStore, Program, Queries, Stage, Traits, Trees, exact_program
from .fitted import FittedPlan
from .router_fitting import fit_trees


@dataclass(frozen=True, eq=False)
class Router(FittedPlan):
    """Rank at `widths[0]`, and widen the queries that are predicted to gain. Make one with `fit`.

    Each later width has a sum of complete binary trees that predicts its gain in NDCG@10. A query
    takes the width whose gain most exceeds `price` times its extra coordinates, if any does.
    """

    widths: tuple[int, ...]
    price: float
    mean_width: float  # as realised on the queries that it was fitted to
    features: Array = field(repr=False)  # uint8, (len(widths) - 1, trees, 2**depth - 1)
    thresholds: Floats = field(repr=False)  # the same shape; at most this goes left
    leaves: Floats = field(repr=False)  # (len(widths) - 1, trees, 2**depth)

    @staticmethod
    def fit(
        store: BaseStore,
        queries: Queries,
        candidates: Ids,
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
        space, trees, realised = fit_trees(
            store, queries, candidates, qrels, mean_width, rho, widths, missing
        )
        return Router(space, trees.widths, trees.price, realised, *trees[2:])

    def program(self, traits: Traits, k: int, searching: bool) -> Program:
        if fault := self.misfit(traits.space):
            return exact_program(traits, fault)
        if searching:
            return exact_program(traits, "a Router is for shortlists, and cannot search a store")
        first = Stage("prefix", self.widths[0], "route")
        trees = Trees(self.widths, self.price, self.features, self.thresholds, self.leaves)
        return Program((first, Stage("prefix", self.widths[-1], "select")), trees)
