"""Reads documents a few megabytes at a time, whatever form they come in."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._util.arrays import Array, Floats
from .._util.checks import Metric
from .._util.matrices import LazyMatrix, matrix_or_batches
from ..adapter import Adapter
from ..adapter.closed_form import sample_rows
from .encoder import Chunk, Encoder, packed_share, refuse_underflow, rows_at_once

STREAM_SAMPLE_VALUES = 2**24  # how much of a stream is held back to fit on


class Source:
    """Documents to be read once, after a look at a sample of them."""

    def __init__(self, docs: Any, one_vector: bool = False) -> None:
        found = matrix_or_batches(docs, one_vector)
        self._matrix = found if isinstance(found, LazyMatrix) else None
        self.count = None if self._matrix is None else len(self._matrix)
        self._rest = self._pieces([found] if isinstance(found, LazyMatrix) else found)
        self._seen: deque[Array] = deque()

    def _pieces(self, batches: Iterable[LazyMatrix]) -> Iterator[Array]:
        for batch in batches:
            step = rows_at_once(batch.shape[1])
            for first in range(0, max(len(batch), 1), step):
                yield batch[first : first + step]

    def __iter__(self) -> Iterator[Array]:
        while self._seen:
            yield self._seen.popleft()
        yield from self._rest

    def sample(self) -> Floats | None:
        """Rows from all over a matrix, or the first rows of a stream; None without any batch."""
        if self._matrix is not None:
            return sample_rows(self._matrix, "docs")
        values = sum(piece.size for piece in self._seen)
        while values < STREAM_SAMPLE_VALUES and (piece := next(self._rest, None)) is not None:
            self._seen.append(piece.copy())  # the producer may reuse its buffer
            values += piece.size
        return sample_rows(np.concatenate(self._seen), "docs") if self._seen else None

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


def encoder_for(
    sample: Floats | None, adapter: Adapter | None, metric: Metric, width: int | None, sketch: bool
) -> Encoder:
    """An encoder for documents like `sample`, with the closed-form adapter unless one is given."""
    if adapter is None:
        if sample is None:
            raise ValueError(
                "docs has no batches, so its dimension is unknown; for an empty store pass "
                "numpy.empty((0, dimensions)), or an adapter"
            )
        adapter = fit_adapter(sample, metric)
    if not isinstance(adapter, Adapter):
        raise TypeError(
            f"adapter={adapter!r:.80} is not an Adapter; pass Adapter.fit(docs), "
            "Adapter.load(path) or None"
        )
    encoder = Encoder(adapter, metric, adapter.checked_width(width), None)
    encoder = encoder.with_sketch() if sketch else encoder
    rows = stored_sample(encoder, sample)
    return replace(encoder.scaled_for(rows), packed_share=packed_share(rows))


def fit_adapter(sample: Any, metric: Metric, queries: Any = None) -> Adapter:
    return Adapter.fit(sample, queries, metric=metric)


def stored_sample(encoder: Encoder, sample: Floats | None) -> Array:
    """Some of `sample` as stored rows."""
    if sample is not None:
        with suppress(ValueError):  # the pass over all rows raises it, with the true position
            return encoder.rotated(sample[:: len(sample) // rows_at_once(encoder.width) + 1])[0]
    return encoder.blank(0)["rows"]
