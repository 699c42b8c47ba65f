"""Per-query widening: boosted trees read the first ranking and choose a width."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from .. import _core
from ..arrays import Array, Floats
from ..backend import Space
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
    features: Array = field(repr=False)  # uint8, (len(widths) - 1, trees, 2**depth - 1)
    thresholds: Floats = field(repr=False)  # the same shape; at most this goes left
    leaves: Floats = field(repr=False)  # (len(widths) - 1, trees, 2**depth)

    @cached_property
    def _native(self) -> _core.Plan:
        forest = _core.Forest(self.features, self.thresholds, self.leaves)
        return _core.Plan.router(self.widths, forest, self.price)

    def _for(self, space: Space, k: int) -> Plan:
        check_fitted_space(self, self.space, space)
        return self
