"""Per-candidate widening, calibrated to a recall."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from .. import _core
from ..backend import Space
from .base import Plan, check_fitted_space


@dataclass(frozen=True)
class Cascade(Plan):
    """Widen only the candidates within a calibrated margin of the top k. Make one with `fit`.

    At `widths[s]` a candidate goes on if its partial sum, plus `factors[s]` times the bound on the
    rest of its score, reaches the k-th best partial sum. Survivors are scored at full width.
    """

    space: Space
    k: int
    recall: float
    widths: tuple[int, ...]
    factors: tuple[float, ...]

    @cached_property
    def _native(self) -> _core.Plan:
        return _core.Plan.cascade(self.widths, self.factors)

    def _for(self, space: Space, k: int) -> Plan:
        check_fitted_space(self, self.space, space)
        if k != self.k:
            raise ValueError(
                f"k={k} but this Cascade's recall holds at k={self.k}; "
                f"pass k={self.k}, or call Cascade.fit with k={k}"
            )
        return self
