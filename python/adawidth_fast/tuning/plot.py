"""Quality against cost, for every trial."""

import io
from pathlib import Path
from typing import Any

from .._util.checks import require
from .._util.files import PathLike, replace_file
from ..formats.text import output_file
from .report import Trial, Tuning

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_STYLES = {
    "Exact": ("#000000", "s"),
    "Cascade": ("#0072B2", "o"),
    "Router": ("#009E73", "^"),
    "Prefix": ("#D55E00", "D"),
}


def plot_format(path: PathLike) -> str:
    """The format that `path` names. Raises unless a plot can be drawn in it."""
    require("matplotlib", "tune")
    suffix = Path(path).suffix.lower()[1:]
    if suffix not in ("png", "svg", "pdf"):
        raise ValueError(f"cannot draw a plot as {path}; end the name in .png, .svg or .pdf")
    return suffix


def save_figure(figure: Any, path: PathLike) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=plot_format(path))
    replace_file(output_file(path), content.getvalue())


def trade_offs(tuning: Tuning) -> Any:
    qualities = {"recall": f"recall@{tuning.k} of the exact ranking"}
    if tuning.recommended.ndcg is not None:
        qualities["ndcg"] = f"NDCG@{min(tuning.k, 10)}"
    costs = {"µs a query, one thread": _microseconds, "kB read a query": _kilobytes}
    figure = require("matplotlib.figure", "tune").Figure(
        figsize=(10, 0.8 + 3.4 * len(qualities)), dpi=120, layout="constrained"
    )
    grid = figure.subplots(len(qualities), len(costs), sharex="col", sharey="row", squeeze=False)
    for row, (quality, title) in zip(grid, qualities.items(), strict=True):
        row[0].set_ylabel(title)
        for axes, cost in zip(row, costs.values(), strict=True):
            _draw(axes, tuning, cost, quality)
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


def _draw(axes: Any, tuning: Tuning, cost: Any, quality: str) -> None:
    best, series = tuning.recommended, dict[tuple[str, str], list[Trial]]()
    for trial in tuning.trials:
        series.setdefault((type(trial.plan).__name__, trial.adapter), []).append(trial)
    for kind, (colour, marker) in _STYLES.items():
        for adapter, trials in ((key[1], value) for key, value in series.items() if key[0] == kind):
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
    ring = {"facecolors": "none", "edgecolors": "#CC79A7", "linewidths": 2, "s": 220}
    axes.scatter(cost(best), getattr(best, quality), label=f"recommended: {best.name}", **ring)
    axes.margins(0.1)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
