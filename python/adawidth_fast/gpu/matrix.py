"""A CUDA tensor as the documents, read in place."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._util.arrays import Array, as_documents
from .._util.checks import Metric
from ..contract import Space
from ..cpu import CpuMatrix
from .backend import SCRATCH_BYTES, CudaBackend
from .corpus import VECTOR, Batch, Corpus
from .faults import lowered_flag
from .launch import checked_device
from .passes import score_band
from .tape import Replay, Tape

_ROW_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_replays: dict[Hashable, Replay] = {}  # shared, since each call wraps its tensor anew


class CudaMatrix(CudaBackend):
    def __init__(self, docs: Tensor, metric: Metric) -> None:
        if docs.dtype not in _ROW_TYPES or docs.ndim != 2:
            as_documents(torch.zeros((), dtype=docs.dtype, device="cpu").expand(docs.shape))
        size, width = docs.shape
        strides = docs.stride()
        whole = strides[1] == 1 and (strides[0] | width) % VECTOR == docs.data_ptr() % 16 == 0
        device, vector = checked_device(docs.device), VECTOR if whole else 1
        self._corpus = Corpus(device, docs, size, width, strides, vector, metric == "cosine")
        self._space, self._dim = Space(None, metric, width), width
        self._replays = _replays
        self._layout = docs.dtype, size, width, strides, vector, metric, device
        if not 0 < width <= _core.MAX_WIDTH or size > _core.MAX_ROWS:
            self._twin()  # raises

    def _twin(self, row: Array | None = None) -> CpuMatrix:
        """A matrix of this shape, in which every row is `row` or else zero."""
        values = np.float32(0) if row is None else row
        return CpuMatrix(np.broadcast_to(values, self._corpus.rows.shape), "ip")

    def _refuse_rows(self, queries: Tensor, candidates: Tensor, start: int, stop: int) -> None:
        corpus, step = self._corpus, max(1, SCRATCH_BYTES // (16 * candidates.shape[1]))
        for first in range(0, len(queries), step):
            vectors, rows = queries[first : first + step], candidates[first : first + step]
            tape = Tape(vectors, rows, corpus.rows, lowered_flag().tensor)
            batch = Batch(vectors, rows, corpus.width, len(rows), rows.shape[1], True, tape)
            failed = score_band(corpus, batch, start, stop) == -torch.inf
            for query, place in (failed & (rows >= 0) & (rows < corpus.size)).nonzero()[:1]:
                row = int(rows[query, place])
                twin = self._twin(corpus.rows[row].detach().float().cpu().numpy())
                twin._score(vectors[query].cpu(), [row], start, stop, False, 1)
