"""Tables, paired bootstrap intervals and plots."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adawidth_fast._util.arrays import Array

from .protocol import METRICS, Run

BASELINES = ("truncation", "matryoshka-adaptor", "smec", "dime", "learning-to-select")
PLANS = ("adapter", "adapter+router", "cascade")
CLAIMS = {  # the baseline's width, the share of coordinates saved, and the methods that may compete
    "55% fewer, routed": (128, 0.55, ("adapter+router",)),
    "55% fewer, any plan": (128, 0.55, PLANS),
    "84% fewer, any plan": (256, 0.84, PLANS),
}
RESAMPLES = 2000

Row = dict[str, Any]


@cache
def _resamples(queries: int) -> Array:
    counts = np.random.default_rng(0).multinomial(queries, [1 / queries] * queries, RESAMPLES)
    return (counts / queries).astype(np.float32)


def interval(name: str, per_query: Any) -> Row:
    """The mean, with its 95% bootstrap interval over queries. Pass differences to pair two runs."""
    means = _resamples(len(per_query)) @ np.asarray(per_query, np.float32)
    low, high = np.percentile(means, [2.5, 97.5])
    return {name: np.mean(per_query), f"{name}_low": low, f"{name}_high": high}


def find(runs: Sequence[Run], method: str, metric: str, width: float | None = None) -> Run | None:
    found = (run for run in runs if (run.method, run.metric) == (method, metric))
    return next((run for run in found if width in (None, run.width)), None)


def result_row(run: Run, reference: Run, name: str) -> Row:
    fields = {key: value for key, value in run._asdict().items() if key != "per_query"}
    paired = interval(name, np.subtract(run.per_query, reference.per_query))
    return fields | interval("ndcg", run.per_query) | paired


def _comparison(claim: str, ours: Run, theirs: Run) -> Row:
    return {
        "claim": claim,
        "baseline": theirs.method,
        "baseline_width": theirs.width,
        "baseline_ndcg": theirs.ndcg,
        **result_row(ours, theirs, "gain"),
        "held": ours.ndcg >= theirs.ndcg,
    }


def claims(runs: Sequence[Run]) -> Iterator[Row]:
    """Each claim against each baseline. Validation picks our entry, among those narrow enough."""
    for metric in METRICS:
        for baseline in (*BASELINES, "dime-magnitude", "closed-form"):
            ours, theirs = find(runs, "adapter", metric, 64), find(runs, baseline, metric, 64)
            if ours and theirs:
                yield _comparison("better at 64", ours, theirs)
            for claim, (width, saved, methods) in CLAIMS.items():
                theirs = find(runs, baseline, metric, width)
                entries = [
                    run
                    for run in runs
                    if run.metric == metric
                    and run.method in methods
                    and run.width <= width * (1 - saved)
                ]
                if theirs and entries:
                    ours = max(entries, key=lambda run: run.validation_ndcg)
                    yield _comparison(claim, ours, theirs)


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    def shown(value: Any) -> Any:
        return f"{value:.6g}" if isinstance(value, float | np.floating) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: shown(value) for key, value in row.items()} for row in rows)


def plot(runs: Sequence[Run], cost: str, label: str) -> Figure:
    """NDCG against `cost`, a field of the runs. Plans show their best run at each cost."""
    figure = Figure((13, 5), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), METRICS, strict=True):
        methods = dict.fromkeys(run.method for run in runs)
        for number, method in enumerate(methods):
            points = sorted(
                (getattr(run, cost), run.ndcg)
                for run in runs
                if (run.method, run.metric) == (method, metric)
            )
            costs, quality = np.array(points).T
            if method == "full":
                axes.axhline(quality[0], color="black", linewidth=0.8, label=method)
                continue
            if method == "cascade":
                best = quality == np.maximum.accumulate(quality)
                costs, quality = costs[best], quality[best]
            style = "o-" if method in PLANS else "x--" if number < 10 else "+:"
            axes.plot(costs, quality, style, color=f"C{number}", markersize=4, label=method)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=label, ylabel="NDCG@10", title=metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure


def plot_ablations(rows: Sequence[Row], width: int) -> Figure:
    rows = [row for row in rows if row["width"] == width][::-1]
    gain, low, high = (
        100 * np.array([row[f"over_default{end}"] for row in rows]) for end in ("", "_low", "_high")
    )
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    axes.hlines(range(len(rows)), low, high)
    axes.plot(gain, range(len(rows)), "o")
    axes.set_yticks(range(len(rows)), [row["variant"] for row in rows])
    axes.set_xlabel(f"NDCG@10 points over the default at {width}, with paired 95% intervals")
    return figure
