"""Per-candidate widening, calibrated to a recall."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import _core
from .._util.checks import Missing
from ..contract import Space
from .base import Exact, Plan, check_fitted_space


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
    whole_store: bool = False  # calibrated for `search`

    @staticmethod
    def fit(
        store: Any,
        queries: Any,
        candidates: Any = None,
        k: int = 10,
        recall: float = 0.99,
        *,
        widths: Sequence[int] | None = None,
        missing: Missing = "raise",
    ) -> Cascade:
        """Find the smallest margin whose expected recall against `Exact()` meets the target.

        Args:
            store: the store that the plan will run on.
            queries: a sample like those to come, and not used to train the adapter. No labels
                are needed. A recall of r takes at least r / (1 - r) of them.
            candidates: their shortlists. Without any, the plan is calibrated for `search`.
            k: the k that the plan will run at.
            recall: the share of the exact top k to return, on average.
            widths: where to gate. By default, at the ends of the sketch's first bands.
            missing: as for `rerank`.
        """
        from .calibration import fit_cascade

        return fit_cascade(store, queries, candidates, k, recall, widths, missing)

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
        return self if self.widths else Exact()
