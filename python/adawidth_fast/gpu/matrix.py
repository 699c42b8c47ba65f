"""A CUDA tensor as the documents, read in place."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._util.arrays import DLPackArray, as_documents
from .._util.checks import Metric
from ..cpu import CpuMatrix, plain_traits
from ..ids import Catalog
from .arguments import as_tensor
from .backend import SCRATCH_BYTES, CudaBackend
from .corpus import VECTOR, Corpus, Shortlists
from .faults import lowered_flag
from .launch import checked_device
from .passes import Scoring, live_rows, score_all
from .tape import Replay, Tape

_ROW_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_replays: dict[Hashable, Replay] = {}  # shared, since each call wraps its tensor anew


class CudaMatrix(CudaBackend):
    def __init__(self, matrix: Tensor | DLPackArray, metric: Metric) -> None:
        docs: Tensor = as_tensor(matrix)
        if docs.dtype not in _ROW_TYPES or docs.ndim != 2:
            as_documents(torch.zeros((), dtype=docs.dtype, device="cpu").expand(docs.shape))
        size, width = docs.shape
        strides = docs.stride()
        whole = strides[1] == 1 and (strides[0] | width) % VECTOR == docs.data_ptr() % 16 == 0
        device, vector = checked_device(docs.device), VECTOR if whole else 1
        self.corpus = Corpus(device, docs, size, width, strides, vector, metric, {})
        self.traits = plain_traits(metric, width)
        self.replays = _replays
        self.layout = docs.dtype, size, width, strides, vector, metric, device
        if not 0 < width <= _core.MAX_WIDTH or size > _core.MAX_ROWS:
            self._filled_with(torch.zeros(()))  # raises

    @cached_property
    def catalog(self) -> Catalog:  # type: ignore[override]
        return Catalog.empty().with_numbers(self.corpus.size)

    @property
    def host(self) -> CpuMatrix:
        return CpuMatrix(self.corpus.rows.detach().cpu().float(), self.corpus.metric)

    @property
    def checker(self) -> CpuMatrix:
        return self._filled_with(torch.zeros(()))

    def _filled_with(self, row: Tensor) -> CpuMatrix:
        """A matrix of this shape, which takes no memory."""
        values = row.detach().cpu().float().numpy()
        return CpuMatrix(np.broadcast_to(values, self.corpus.rows.shape), self.corpus.metric)

    def _refuse_rows(self, queries: Tensor, candidates: Tensor, start: int, stop: int) -> None:
        """Find a row whose score is not finite, and have the CPU say why."""
        corpus, step = self.corpus, max(1, SCRATCH_BYTES // (32 * candidates.shape[1]))
        for first in range(0, len(queries), step):
            vectors, rows = queries[first : first + step], candidates[first : first + step]
            tape = Tape(vectors, rows, corpus.rows, lowered_flag().tensor)
            lists = Shortlists.of(vectors, rows, True, tape)
            rows = live_rows(corpus, lists)
            sums = score_all(corpus, lists, Scoring.raw(corpus, stop), start)
            failed = ((sums == -torch.inf) & (rows >= 0)).nonzero()
            if len(failed):
                query, place = failed[0].tolist()
                row = int(rows[query, place])
                matrix = self._filled_with(corpus.rows[row])
                matrix.score(vectors[query].cpu(), [row], start, stop, False, 1)
