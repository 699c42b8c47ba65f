"""What tuning found, as a table and as advice."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import rich.table

from .._util.files import PathLike
from .._util.tables import table
from ..bench import Line
from ..formats.figures import save_figure
from ..store import Store
from ..sufficiency import Sufficiency
from .interpolation import Interpolation
from .plot import trade_offs
from .trials import Trial

_NOTABLE_NDCG = 0.005  # a smaller lead is not worth a change of plan


def trials_table(trials: Sequence[Trial], k: int, chosen: Trial | None = None) -> rich.table.Table:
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
    interpolation: Interpolation | None  # given labels and the first stage's scores
    searches: list[Line] = field(repr=False)  # of the whole store, with `store.plans["search"]`

    def advice(self) -> list[str]:
        """What would rank better than the recommended plan, by the labels, and how to get it."""
        ours, measure = self.recommended.ndcg, f"NDCG@{min(self.k, 10)}"
        if ours is None:
            return []
        advice = []
        best = max(self.trials, key=lambda trial: trial.ndcg or 0)
        if best.ndcg and best.ndcg >= ours + _NOTABLE_NDCG:
            keep = f"It is saved too: use --plan {best.name}."
            if best.adapter != self.recommended.adapter:
                keep = (
                    f"To keep it, tune again with --adapter {best.adapter}, and use "
                    f"--plan {best.name}."
                )
            advice.append(
                f"By {measure}, {best.name} with the {best.adapter} adapter is better: "
                f"{best.ndcg:.4f} against {ours:.4f}, at a recall of {best.recall:.2f}. {keep}"
            )
        if self.interpolation:
            alone, alpha, mixed = self.interpolation
            mix = "No other query has labels to fit alpha on."
            if alpha is not None:
                mix = f"Mixing its scores with ours gives {mixed:.4f}: rerank with --alpha {alpha}."
            advice.append(
                f"Your first stage alone has {measure} {alone:.4f}, against {ours:.4f} once "
                f"reranked. {mix}"
            )
        return advice

    def table(self) -> rich.table.Table:
        """For `rich.print`."""
        return trials_table(self.trials, self.k, self.recommended)

    def plot(self, path: PathLike) -> None:
        """Save quality against cost, in the format that the file's suffix names."""
        save_figure(trade_offs(self.trials, self.recommended, self.k), path)
