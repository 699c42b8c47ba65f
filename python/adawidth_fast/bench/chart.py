"""Draws a benchmark's lines as bars."""

from collections.abc import Sequence
from pathlib import Path

from .._util.checks import require
from ..formats.figures import save_figure
from .headline import Line


def save_chart(lines: Sequence[Line], title: str, path: Path) -> None:
    figure = require("matplotlib.figure", "tune").Figure((8, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [line.name for line in lines],
        [line.time.median * 1e6 for line in lines],
        color=["#b0b0b0" if line.bytes_read is None else "#1f6fb2" for line in lines],
    )
    labels = [
        f"{line.time.median * 1e6:.0f}"
        + ("" if line.bytes_read is None else f"  ({line.speedup:.1f}x, recall {line.recall:.2f})")
        for line in lines
    ]
    axes.bar_label(bars, labels, padding=4)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("µs a query")
    figure.suptitle(title, fontsize=10)
    save_figure(figure, path)
