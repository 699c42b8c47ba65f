"""The store that users hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from ..adapter import Adapter
from ..arrays import as_matrix
from ..backend import Prepared, Space
from ..checks import Metric, check_metric, thread_count
from ..closed_form import sample_rows
from ..cpu import CpuBackend
from .snapshot import Snapshot


def _aligned(shape: tuple[int, int], dtype: Any) -> Any:
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.empty(size + 128, np.uint8)
    start = -raw.ctypes.data % 128
    return raw[start : start + size].view(dtype).reshape(shape)


class Store(CpuBackend):
    """Documents, rotated and kept as fp16, with an int8 sketch that makes reranking cheap."""

    adapter: Adapter
    _rows: Any
    _view: Snapshot

    @classmethod
    def build(
        cls,
        docs: Any,
        *,
        metric: Metric = "ip",
        adapter: Adapter | None = None,
        width: int | None = None,
        sketch: bool = True,
    ) -> Store:
        check_metric(metric)
        docs, store, cosine = as_matrix(docs, "docs"), cls(), metric == "cosine"
        store.adapter = adapter = adapter or Adapter.fit(docs)
        width = adapter.checked_width(width)
        rows, norms = _aligned((len(docs), width), np.float16), np.empty(len(docs), np.float32)
        adapter._native.encode(docs, width, cosine, rows, norms, 0, 0)
        columns = None
        if sketch and len(docs) and (bands := _core.sketch_bands(width)):
            spread = np.sqrt(np.square(sample_rows(rows, "rows")).mean(0)) + 1e-30
            scales = np.maximum(spread / spread.max(), _core.MIN_SCALE).astype(np.float32)
            head = _aligned((len(docs), _core.BAND_BYTES), np.int8)
            rest = _aligned((len(docs), (bands - 1) * _core.BAND_BYTES), np.int8)
            _core.sketch(rows, scales, head, rest, 0)
            columns = scales, (head, head[:0]), (rest, rest[:0])
        documents = _core.Documents(
            adapter._native, width, cosine, (rows, rows[:0]), (norms, norms[:0]), columns, None
        )
        store._rows = rows
        store._view = Snapshot(documents, None, (rows, rows[:0]), (norms, norms[:0]), columns, None)
        store._space = Space(adapter.fingerprint, metric, width)
        return store

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def metric(self) -> Metric:
        return self._space.metric

    @property
    def width(self) -> int:
        return self._space.width

    def vectors(self) -> Any:
        """The stored fp16 rows, in the adapter's coordinates."""
        return self._rows

    def prepare(self, queries: Any, *, threads: int | None = None) -> Prepared:
        """Rotate queries once, for several calls."""
        rotated = self.adapter._rotate(queries, "queries", self.width, thread_count(threads))
        return Prepared(rotated, self._space)
