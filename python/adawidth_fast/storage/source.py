"""Reads documents a few megabytes at a time, whatever form they come in."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from .._util.arrays import Array, Floats, Vectors
from .._util.matrices import Documents, LazyMatrix, matrix_or_batches
from ..adapter.closed_form import sample_rows
from ..ids import check_row_count
from .encoding import BODY, Chunk, Encoding, refuse_underflow, rows_at_once

STREAM_SAMPLE_VALUES = 2**24  # how much of a stream is held back to fit on


class Source:
    """Documents to be read once, after a look at a sample of them."""

    def __init__(self, docs: Documents | Iterable[Vectors], one_vector: bool = False) -> None:
        found = matrix_or_batches(docs, one_vector)
        self._matrix = found if isinstance(found, LazyMatrix) else None
        self.count = None if self._matrix is None else len(self._matrix)
        check_row_count(self.count or 0)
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

    def chunks(self, encoding: Encoding) -> Iterator[Chunk]:
        done, peaks = 0, []
        for docs in self:
            chunk = encoding.encode(docs, done)
            peaks.append(encoding.faint_peak(docs, chunk))
            done += len(chunk[BODY])
            check_row_count(done)
            yield chunk
        refuse_underflow(peaks)


def stored_sample(encoding: Encoding, sample: Floats | None) -> Floats:
    """Some of `sample`, as a store would hold it."""
    chunk = encoding.blank(0)
    if sample is not None:
        with suppress(ValueError):  # the pass over all rows raises it, with the true position
            chunk = encoding.encode(sample[:: len(sample) // rows_at_once(encoding.width) + 1])
    return encoding.values(chunk)
