"""Reads documents a few megabytes at a time, whatever form they come in."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..adapter import Adapter
from ..arrays import Array, Floats, as_matrix, is_tensor
from ..checks import Metric
from ..closed_form import SAMPLE_VALUES, sample_rows
from .encoder import Chunk, Encoder, refuse_underflow, rows_at_once


def is_matrix(docs: Any) -> bool:
    """False for an iterable of batches."""
    if isinstance(docs, list | tuple):
        return bool(docs) and not _holds_rows(docs[0])
    return hasattr(docs, "__array__") or isinstance(docs, str) or not isinstance(docs, Iterable)


def _holds_rows(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return bool(item) and np.ndim(item[0]) > 0
    return np.ndim(item) > 1


class Source:
    """Documents to be read once, after a look at a sample of them."""

    def __init__(self, docs: Any, count: int | None = None) -> None:
        self._matrix = _sliceable(docs, "docs") if is_matrix(docs) else None
        self.count = count if self._matrix is None else len(self._matrix)
        self.dim: int | None = None
        self._rest = self._pieces(docs if self._matrix is None else [self._matrix])
        self._seen: deque[Array] = deque()

    def _pieces(self, batches: Iterable[Any]) -> Iterator[Array]:
        for number, batch in enumerate(batches):
            name = "docs" if self._matrix is not None else f"batch {number} of docs"
            batch = _sliceable(batch, name)
            self.dim = self.dim or int(batch.shape[1])
            if batch.shape[1] != self.dim or not self.dim:
                raise ValueError(
                    f"{name} has {batch.shape[1]} dimensions; pass vectors of one model, "
                    f"with {self.dim or 'at least 1'}"
                )
            step = max(rows_at_once(self.dim), 1)
            for first in range(0, max(len(batch), 1), step):
                yield as_matrix(batch[first : first + step], name)

    def __iter__(self) -> Iterator[Array]:
        while self._seen:
            yield self._seen.popleft()
        yield from self._rest

    def sample(self) -> Floats:
        """Rows from all over a matrix, or the first rows of a stream."""
        if self._matrix is not None:
            return sample_rows(self._matrix, "docs")
        values = sum(piece.size for piece in self._seen)
        while values < SAMPLE_VALUES // 2 and (piece := next(self._rest, None)) is not None:
            self._seen.append(piece.copy())  # the producer may reuse its buffer
            values += piece.size
        if not self._seen:
            raise ValueError(
                "docs has no batches, so its dimension is unknown; for an empty store pass "
                "numpy.empty((0, dimensions)), or an adapter"
            )
        return sample_rows(np.concatenate(self._seen), "docs")

    def fitted_encoder(
        self, adapter: Adapter | None, metric: Metric, width: int | None, sketch: bool
    ) -> Encoder:
        """An encoder for these documents, with the closed-form adapter unless one is given."""
        if adapter is not None and not isinstance(adapter, Adapter):
            raise TypeError(
                f"adapter={adapter!r} is not an Adapter; pass Adapter.fit(docs), "
                "Adapter.load(path) or None"
            )
        if adapter is None:
            adapter = fit_adapter(self.sample(), metric)
        encoder = Encoder.of(adapter, metric, adapter.checked_width(width), sketch)
        if encoder.scales is None or not self._has_batches():
            return encoder
        return scaled_for_sample(encoder, self.sample())

    def _has_batches(self) -> bool:
        if self._matrix is None and not self._seen:
            self._seen.extend(piece.copy() for _, piece in zip([0], self._rest, strict=False))
        return self._matrix is not None or bool(self._seen)

    def chunks(self, encoder: Encoder, earlier_norms: Iterable[Floats] = ()) -> Iterator[Chunk]:
        """The columns' values. `earlier_norms` are those of the rows that these will join."""
        done, precise, peak = 0, False, 0.0
        for docs in self:
            rows, norms = encoder.rotated(docs, done)
            precise = precise or encoder.keeps_precision(norms)
            peak = 0 if precise else max(peak, encoder.faint_peak(docs))
            done += len(docs)
            yield encoder.chunk(rows, norms)
        if peak and not any(map(encoder.keeps_precision, earlier_norms)):
            refuse_underflow(peak)


def _sliceable(docs: Any, name: str) -> Any:
    """`docs` as a matrix. An array of another type is left to be converted piece by piece."""
    if type(docs) in (np.ndarray, np.memmap) and docs.ndim == 2 and docs.dtype.kind in "fiub":
        return np.asarray(docs)
    return as_matrix(docs.cpu() if is_tensor(docs) else docs, name)


def fit_adapter(sample: Floats, metric: Metric, queries: Any = None) -> Adapter:
    """Under cosine every row counts alike, so long ones must not steer the fit."""
    if metric == "cosine":
        peaks = np.maximum(sample.max(1, initial=0), -sample.min(1, initial=0))[:, None]
        sample = sample / np.where(peaks == 0, np.float32(1), peaks)
        sample /= np.maximum(np.sqrt(np.einsum("ij,ij->i", sample, sample)), 1)[:, None]
    return Adapter.fit(sample, queries)


def scaled_for_sample(encoder: Encoder, sample: Floats) -> Encoder:
    try:
        rows, _ = encoder.rotated(sample[:: len(sample) // rows_at_once(encoder.width) + 1])
    except ValueError:
        return encoder  # the pass over all the rows will raise it, with the row's true position
    return encoder.scaled_for(rows)
