"""Saves plots."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

from .._util.checks import require
from .._util.files import PathLike, replace_file
from .output import output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_format(path: PathLike) -> str:
    """The format that `path` names. Raises unless a plot can be drawn in it."""
    require("matplotlib", "tune")
    suffix = Path(path).suffix.lower()[1:]
    if suffix not in ("png", "svg", "pdf"):
        raise ValueError(f"cannot draw a plot as {path}; end the name in .png, .svg or .pdf")
    return suffix


def save_figure(figure: Figure, path: PathLike) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=plot_format(path))
    replace_file(output_file(path), content.getvalue())
