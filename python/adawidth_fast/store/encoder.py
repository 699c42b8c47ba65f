"""Turns documents into the values of a store's columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats
from .._util.checks import Metric
from ..adapter import Adapter
from ..contract import Space

# Raise this when the sketch's bytes change. Stores of another version rebuild theirs on opening.
SKETCH_VERSION = 1

_VALUES_AT_ONCE = 2**22
_FEWEST_ROWS_FOR_SCALES = 64
_FAINTEST_VALUE = 2.0**-16  # fp16 keeps 8 bits of a value this small, and none at 2**-25

Chunk: TypeAlias = dict[str, Array]  # consecutive rows of each column


def rows_at_once(dim: int) -> int:
    return _VALUES_AT_ONCE // dim


def leading_width(width: int) -> int:
    return min(64, max(width // 4, 1))


def packed_share(rows: Array) -> float | None:
    """The share of rotated rows' energy in their leading coordinates; None if they have none."""
    energy = np.square(rows, dtype=np.float32).sum(0, dtype=np.float64)
    total = energy.sum()
    return min(float(energy[: leading_width(len(energy))].sum() / total), 1.0) if total else None


@dataclass(frozen=True, eq=False)
class Encoder:
    adapter: Adapter
    metric: Metric
    width: int
    scales: Floats | None  # the sketch's, for each coordinate; None without a sketch
    packed_share: float | None = None  # of the rows at the build, for the drift report

    def with_sketch(self) -> Encoder:
        """With a sketch of even scales, unless the rows are too narrow for one."""
        if not _core.sketch_bands(self.width):
            return self
        return replace(self, scales=np.ones(self.width, np.float32))

    @cached_property
    def space(self) -> Space:
        return Space(self.adapter.fingerprint, self.metric, self.width)

    @property
    def layout(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """Each column's type, and the shape of one of its rows."""
        layout: dict[str, Any] = {"rows": (np.float16, (self.width,)), "norms": (np.float32, ())}
        if self.scales is not None:
            rest = (_core.sketch_bands(self.width) - 1) * _core.BAND_BYTES
            layout["sketch-head"] = np.int8, (_core.BAND_BYTES,)
            layout["sketch-rest"] = np.int8, (rest,)
        return layout

    def blank(self, count: int) -> Chunk:
        return {name: np.empty((count, *row), dtype) for name, (dtype, row) in self.layout.items()}

    def scaled_for(self, rows: Array) -> Encoder:
        """With the sketch's scales fitted to these stored rows. Any scales give exact results."""
        if self.scales is None or len(rows) < _FEWEST_ROWS_FOR_SCALES:
            return self
        sample = rows[:: len(rows) // rows_at_once(self.width) + 1].astype(np.float32)
        spread = np.sqrt(np.square(sample).mean(0)) + 1e-30
        scales = np.maximum(spread / spread.max(), _core.MIN_SCALE).astype(np.float32)
        return replace(self, scales=scales)

    def rotated(self, docs: Array, first_row: int = 0) -> tuple[Array, Floats]:
        """The fp16 rows and their norms. Errors count rows from `first_row`."""
        rows, norms = np.empty((len(docs), self.width), np.float16), np.empty(len(docs), np.float32)
        cosine = self.metric == "cosine"
        self.adapter.native.encode(docs, self.width, cosine, rows, norms, first_row, 0)
        return rows, norms

    def chunk(self, rows: Array, norms: Floats) -> Chunk:
        chunk = {**self.blank(len(rows)), "rows": rows, "norms": norms}
        if self.scales is not None:
            _core.sketch(rows, self.scales, chunk["sketch-head"], chunk["sketch-rest"], 0)
        return chunk

    def restored(self, rows: Array) -> Floats:
        """Stored rows in the embedding model's own coordinates."""
        return rows.astype(np.float32) @ self.adapter.matrix[:, : self.width].T

    def keeps_precision(self, norms: Floats) -> bool:
        """Whether any row is large enough for fp16, so that faint ones are as good as zero."""
        return bool(norms.max(initial=0) >= _FAINTEST_VALUE * self.width**0.5)

    def faint_peak(self, docs: Array) -> float:
        """The largest value in `docs`, or 0 if they are zero wherever the store keeps them."""
        peak = float(np.abs(docs).max(initial=0))
        if peak and self.width < self.adapter.dim:
            kept = self.adapter.transform(docs.astype(np.float64) / peak, self.width)
            return peak * float(np.abs(kept).max())
        return peak


def refuse_underflow(peak: float) -> None:
    if peak:
        raise ValueError(
            f"the largest value in docs is {peak:.3g}, and rows this small underflow fp16; "
            "scale the documents up, so that their norms are near 1"
        )
