"""Quality against cost, for every trial."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._util.checks import require
from .trials import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_STYLES = {
    "Exact": ("#000000", "s"),
    "Cascade": ("#0072B2", "o"),
    "Router": ("#009E73", "^"),
    "Prefix": ("#D55E00", "D"),
}


def trade_offs(trials: Sequence[Trial], best: Trial, k: int) -> Figure:
    qualities = {"recall": f"recall@{k} of the exact ranking"}
    if best.ndcg is not None:
        qualities["ndcg"] = f"NDCG@{min(k, 10)}"
    costs = {"µs a query, one thread": _microseconds, "kB read a query": _kilobytes}
    figure: Figure = require("matplotlib.figure", "tune").Figure(
        figsize=(10, 0.8 + 3.4 * len(qualities)), dpi=120, layout="constrained"
    )
    grid = figure.subplots(len(qualities), len(costs), sharex="col", sharey="row", squeeze=False)
    for row, (quality, title) in zip(grid, qualities.items(), strict=True):
        row[0].set_ylabel(title)
        for axes, cost in zip(row, costs.values(), strict=True):
            _draw(axes, trials, best, cost, quality)
    for axes, title in zip(grid[-1], costs, strict=True):
        axes.set_xlabel(title)
        axes.set_xlim(left=0)
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=5,
        frameon=False,
        fontsize=8,
    )
    return figure


def _microseconds(trial: Trial) -> float:
    return trial.time.median * 1e6


def _kilobytes(trial: Trial) -> float:
    return trial.bytes_read / 1000


def _draw(
    axes: Axes, measured: Sequence[Trial], best: Trial, cost: Callable[[Trial], float], quality: str
) -> None:
    for kind, (colour, marker) in _STYLES.items():
        of_kind = [trial for trial in measured if type(trial.plan).__name__ == kind]
        for adapter in dict.fromkeys(trial.adapter for trial in of_kind):
            trials = [trial for trial in of_kind if trial.adapter == adapter]
            points = [(cost(trial), getattr(trial, quality)) for trial in trials]
            chosen = adapter == best.adapter
            axes.plot(
                *zip(*points, strict=True),
                color=colour,
                marker=marker,
                markerfacecolor=colour if chosen else "white",
                linestyle="-" if chosen else ":",
                linewidth=1,
                markersize=5,
                label=f"{kind}, {adapter}",
            )
            for trial, point in zip(trials, points, strict=True):
                if chosen and (kind == "Prefix" or trial is trials[-1]):
                    axes.annotate(
                        trial.name.partition("-")[2],
                        point,
                        xytext=(5, -12) if kind == "Prefix" else (-7, -3),
                        textcoords="offset points",
                        ha="left" if kind == "Prefix" else "right",
                        color=colour,
                        fontsize=8,
                    )
    axes.scatter(
        cost(best),
        getattr(best, quality),
        s=220,
        facecolors="none",
        edgecolors="#CC79A7",
        linewidths=2,
        label=f"recommended: {best.name}",
    )
    axes.margins(0.1)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
