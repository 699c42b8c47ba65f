"""Per-candidate widening, calibrated to a recall."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .. import _core
from .._util.arrays import Ids
from .._util.checks import MAX_RESULTS, Missing, checked_number, skips, whole_number
from ..contract import BaseStore, Program, Queries, Stage, Traits, exact_program
from .cascade_fitting import GROWTH, Evidence, calibrate
from .fitted import FittedPlan, sample_for


@dataclass(frozen=True)
class Cascade(FittedPlan):
    """Read on only for the candidates within a calibrated margin of the top k. Make one with `fit`.

    At each gate a candidate goes on if its sum so far, plus a factor times the bound on the rest of
    its score, reaches the k-th best sum. Survivors are scored in full. Rows written since the fit
    are ranked exactly. A call that the sample cannot vouch for runs as `Exact()`, and `explain`
    says why.
    """

    k: int
    recall: float
    # The gates for a back end that reads no planes, by the coordinates where they stand.
    widths: tuple[int, ...]
    factors: tuple[float, ...]
    whole_store: bool = False  # calibrated for `search`
    # The gates on the sketch, by how many planes they have read.
    planes: tuple[int, ...] = ()
    plane_factors: tuple[float, ...] = ()
    evidence: Evidence | None = None  # None if the sample could not have shown a loss

    def __post_init__(self) -> None:
        for stops, factors in (self.widths, self.factors), (self.planes, self.plane_factors):
            for stop, factor in zip(stops, factors, strict=True):
                whole_number("a gate's stop", stop, 1, _core.MAX_WIDTH)
                checked_number("a gate's factor", factor, 0, 1000)

    @staticmethod
    def fit(
        store: BaseStore,
        queries: Queries,
        candidates: Ids | None = None,
        k: int = 10,
        recall: float = 0.99,
        *,
        widths: Sequence[int] | None = None,
        missing: Missing = "raise",
    ) -> Cascade:
        """Find the cheapest gates whose expected recall against `Exact()` meets the target.

        Args:
            store: the store that the plan will run on.
            queries: a sample like those to come, and not used to train the adapter. No labels
                are needed. A recall of r takes at least r / (1 - r) of them.
            candidates: their shortlists. Without any, the plan is calibrated for `search`.
            k: the k that the plan will run at.
            recall: the share of the exact top k to return, on average.
            widths: gate at these coordinates of the fp16 rows, and not on the sketch.
            missing: as for `rerank`.
        """
        host, sample = sample_for(store, queries)
        k = whole_number("k", k, 1, MAX_RESULTS)
        remedy = ", or use Exact() for a recall of 1"
        recall = checked_number("recall", recall, 0, 0.999999, remedy)
        prefix, planes, evidence = calibrate(
            host, sample, candidates, k, recall, widths, skips(missing)
        )
        return Cascade(host.traits.space, k, recall, *prefix, candidates is None, *planes, evidence)

    def program(self, traits: Traits, k: int, searching: bool) -> Program:
        if doubt := self._doubt(traits, k, searching):
            return exact_program(traits, doubt, searching)
        assert self.evidence is not None
        on_planes = bool(self.planes) and traits.sketch is not None
        stops = self.planes if on_planes else self.widths
        factors = self.plane_factors if on_planes else self.factors
        gates = [
            Stage("sketch" if on_planes else "prefix", stop, "margin", factor)
            for stop, factor in zip(stops, factors, strict=True)
        ]
        if not gates:
            return exact_program(traits, "no margin met this Cascade's recall on its sample")
        fewest, most = self.evidence.fewest, self.evidence.most
        what = "documents to search" if searching else "candidates"
        reason = (
            f"this Cascade's sample vouches for {fewest} to {most} {what}; fit it on such calls"
        )
        last = Stage("whole", traits.space.width, "select")
        # Rows keep their order, so those that the sample never saw are among the last so many.
        newest = traits.rows_written - self.evidence.rows_written
        exact = exact_program(traits, reason)
        return Program((*gates, last), None, (fewest, most), exact, reason, newest)

    def _doubt(self, traits: Traits, k: int, searching: bool) -> str | None:
        """Why the sample says nothing of such a call, if it does not."""
        if fault := self.misfit(traits.space):
            return fault
        if k != self.k:
            return f"k={k} but this Cascade's recall holds at k={self.k}; fit one with k={k}"
        if searching and not self.whole_store:
            return "this Cascade was fitted on shortlists; fit one without candidates to search"
        if self.whole_store and not searching:
            return "this Cascade was fitted for search; fit one with candidates to rerank"
        seen = self.evidence
        if seen is None:
            return "this Cascade has no record of a sample that could show a loss; fit it again"
        if traits.sketch is not None and traits.sketch.fingerprint != seen.sketch:
            return "the store has another sketch than this Cascade was fitted on; fit it again"
        allowance = GROWTH * seen.rows if traits.ranks_newest_apart else 0
        if not 0 <= traits.rows_written - seen.rows_written <= allowance:
            return f"the store has changed since this Cascade saw {seen.rows} rows; fit it again"
        return None
