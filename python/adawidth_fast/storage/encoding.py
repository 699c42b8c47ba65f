"""Turns documents into the values of a store's columns, and back."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats
from .._util.checks import Metric
from ..adapter import Adapter
from ..contract import Space
from ..sketch import SKETCH_VERSION, Sketch, fit_sketch

HEAD, BODY, NORMS = "head", "rows", "norms"  # the columns that every store has

_HEAD_WIDTH = 64
_BYTES_A_COORDINATE = 3.1  # for the rows and their sketch together
_VALUES_AT_ONCE = 2**22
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
class Encoding:
    """How a store holds its rows. `src/row_format.h` describes the head and the residuals."""

    adapter: Adapter
    metric: Metric
    width: int
    head: int
    residuals: int
    sketch_version: int  # 0 if the store is to have none
    sketch: Sketch | None = None  # None too if its version is not this library's
    packed_share: float | None = None  # of the rows at the build, for the drift report

    @classmethod
    def new(cls, adapter: Adapter, metric: Metric, width: int, sketch: bool) -> Encoding:
        """Today's encoding, which is still to be `fitted`."""
        # Whatever the spectrum, refining an eighth of the coordinates keeps a score's error within
        # 1.5 times that of unrotated fp16. Only those that the adapter ordered can be large.
        refined = min(adapter.dim / 8, adapter.reflections)
        residuals = min(width, 16 * int(np.ceil(refined / 16)))
        head = _HEAD_WIDTH if width > _HEAD_WIDTH else 0
        return cls(adapter, metric, width, head, residuals, SKETCH_VERSION if sketch else 0)

    def fitted(self, values: Floats) -> Encoding:
        """With a sketch for stored rows like these, if it is to have one."""
        if not self.sketch_version:
            return self
        spare = int((_BYTES_A_COORDINATE - 2) * self.width) - self.residuals - 4
        return replace(self, sketch=fit_sketch(values, self.metric, spare))

    @property
    def is_current(self) -> bool:
        return self.sketch_version in (0, SKETCH_VERSION) and self._sizes == self.renewed()._sizes

    def renewed(self) -> Encoding:
        """Today's encoding of the same rows, which is still to be `fitted`."""
        new = Encoding.new(self.adapter, self.metric, self.width, bool(self.sketch_version))
        return replace(new, packed_share=self.packed_share)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return self.width, self.head, self.residuals

    @cached_property
    def row_format(self) -> _core.RowFormat:
        return _core.RowFormat(*self._sizes)

    @cached_property
    def space(self) -> Space:
        return Space(self.adapter.fingerprint, self.metric, self.width)

    @cached_property
    def columns(self) -> dict[str, int]:
        """The bytes of a row in each column, in the order that the core takes them."""
        body = 2 * (self.width - self.head) + self.residuals
        planes = self.sketch.columns if self.sketch else {}
        return {HEAD: 2 * self.head, BODY: body, NORMS: 4, **planes}

    def blank(self, count: int) -> Chunk:
        return {name: np.empty((count, size), np.uint8) for name, size in self.columns.items()}

    def encode(self, docs: Array, first_row: int = 0) -> Chunk:
        """From the embedding model's own coordinates. Errors count rows from `first_row`."""
        return self._chunk(self.adapter.native, self.metric == "cosine", docs, first_row)

    def encode_stored(self, values: Floats) -> Chunk:
        """From the values of stored rows, which stay exactly as they are."""
        return self._chunk(None, False, values, 0)

    def _chunk(
        self, rotation: _core.Rotation | None, normalise: bool, vectors: Array, first_row: int
    ) -> Chunk:
        chunk, sketch = self.blank(len(vectors)), self.sketch.native if self.sketch else None
        columns = list(chunk.values())
        _core.encode(rotation, normalise, self.row_format, sketch, vectors, first_row, columns)
        return chunk

    def values(self, chunk: Chunk) -> Floats:
        """The stored rows, exactly."""
        return self.row_format.unpack(chunk[HEAD], chunk[BODY])

    def halves(self, chunk: Chunk) -> Array:
        """The stored rows, without their residuals."""
        body = chunk[BODY][:, : 2 * (self.width - self.head)]
        return np.hstack([chunk[HEAD], body]).view(np.float16)

    def faint_peak(self, docs: Array, chunk: Chunk) -> float | None:
        """None if any row of `chunk` is large enough for fp16, so that faint ones are as good as
        zero. Otherwise the largest value that the store should have kept of `docs`."""
        if chunk[NORMS].view(np.float32).max(initial=0) >= _FAINTEST_VALUE * self.width**0.5:
            return None
        peak = float(np.abs(docs).max(initial=0))
        if peak and self.width < self.adapter.dim:
            kept = self.adapter.transform(docs.astype(np.float64) / peak, self.width)
            return peak * float(np.abs(kept).max())
        return peak


def refuse_underflow(peaks: list[float | None]) -> None:
    """Takes the `faint_peak` of each chunk of a call's documents."""
    if None not in peaks and (peak := max(filter(None, peaks), default=0)):
        raise ValueError(
            f"the largest value in docs is {peak:.3g}, and rows this small underflow fp16; "
            "scale the documents up, so that their norms are near 1"
        )
