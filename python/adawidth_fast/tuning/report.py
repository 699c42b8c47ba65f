"""What tuning found, and the rule that picks a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from rich.table import Table

from .._util.files import PathLike
from .._util.tables import table
from ..plans import Cascade, Exact, Plan
from ..store import Store
from ..sufficiency import Sufficiency
from ..timing import Timing

WORTHWHILE = 1.1  # exact answers are given up only for at least this speed-up


@dataclass(frozen=True)
class Trial:
    """One plan on held-out queries. Costs are means for one query."""

    adapter: str
    name: str
    plan: Plan = field(repr=False)
    recall: float  # of `Exact()`'s top k
    recall_error: float  # its standard error, as if one more query had lost everything
    ndcg: float | None  # None without labels
    mean_width: float
    bytes_read: float
    time: Timing  # seconds on one thread, the query's rotation included

    def meets(self, target: float) -> bool:
        """A cascade calibrated to the target has a guarantee, which stands unless the held-out
        queries contradict it. Any other plan must prove itself on them."""
        if isinstance(self.plan, Exact):
            return True
        if isinstance(self.plan, Cascade) and self.plan.recall >= target:
            return self.recall + 2 * self.recall_error >= target
        return self.recall - 2 * self.recall_error >= target


def recommend(trials: Sequence[Trial], target: float) -> Trial:
    """The fastest trial that meets the target, with a head start for exact ones."""
    return min(
        (trial for trial in trials if trial.meets(target)),
        key=lambda trial: trial.time.median * (1 if isinstance(trial.plan, Exact) else WORTHWHILE),
    )


def trials_table(trials: Sequence[Trial], k: int, chosen: Trial | None = None) -> Table:
    judged = any(trial.ndcg is not None for trial in trials)
    quality = [f"recall@{k}", *([f"NDCG@{min(k, 10)}"] if judged else [])]
    shown = table("plan", *quality, "width", "kB", "µs (20% to 80%)")
    adapters = dict.fromkeys(trial.adapter for trial in trials)
    for adapter in adapters:
        if len(adapters) > 1:
            shown.add_section()
            shown.add_row(f"{adapter} adapter", style="italic")
        for trial in trials:
            if trial.adapter == adapter:
                shown.add_row(
                    f"{trial.name} *" if trial is chosen else trial.name,
                    *(f"{value:.4f}" for value in (trial.recall, trial.ndcg) if value is not None),
                    f"{trial.mean_width:.0f}",
                    f"{trial.bytes_read / 1000:.1f}",
                    trial.time.microseconds(),
                    style="bold" if trial is chosen else None,
                )
    return shown


@dataclass(frozen=True, eq=False)
class Tuning:
    """`store` has the recommended trial's adapter and that adapter's plans, by their names; the
    recommended one is also `store.plans["recommended"]`."""

    store: Store
    recommended: Trial
    trials: list[Trial] = field(repr=False)
    k: int
    notes: list[str] = field(repr=False)  # how the trials were run, and what was left out
    sufficiency: Sufficiency | None = field(repr=False)  # of `store`, on the held-out queries

    def table(self) -> Table:
        """For `rich.print`."""
        return trials_table(self.trials, self.k, self.recommended)

    def plot(self, path: PathLike) -> None:
        """Save quality against cost, in the format that the file's suffix names."""
        from .plot import save_figure, trade_offs

        save_figure(trade_offs(self), path)
