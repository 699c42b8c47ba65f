"""The back ends that the shared cases run on."""

import os
import shutil
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast.contract import BaseStore

# Triton chooses between its compiler and its interpreter once, as it is imported.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")
INTERPRETED = os.environ["TRITON_INTERPRET"] == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
NEEDS_DEVICE = [pytest.mark.gpu, pytest.mark.skipif(INTERPRETED, reason="needs a CUDA device")]
KERNELS = pytest.mark.triton if INTERPRETED else pytest.mark.gpu


class Cpu:
    """Puts a case's documents and arguments where a back end wants them, and fetches results."""

    def __init__(self, kind):
        self.kind = kind
        self.is_store = kind != "matrix"

    def place(self, docs, metric="ip"):
        """A matrix or a Store, on this back end."""
        return docs

    def argument(self, value):
        return value

    def to_numpy(self, value):
        return value

    def documents(self, rows, metric="ip"):
        """`rows`, which fp16 must hold exactly, in their own coordinates."""
        rows = np.asarray(rows, np.float16)
        if not self.is_store:
            return self.place(rows, metric)
        adapter, sketch = aw.Adapter.identity(rows.shape[1]), self.kind == "store"
        return self.place(aw.Store.build(rows, adapter=adapter, metric=metric, sketch=sketch))

    def rerank(self, queries, docs, candidates, k=10, **options):
        found = aw.rerank(self.argument(queries), docs, self.argument(candidates), k, **options)
        return aw.Result(*map(self.to_numpy, found))

    def score(self, queries, docs, candidates, **options):
        sums = aw.score(self.argument(queries), docs, self.argument(candidates), **options)
        return self.to_numpy(sums)


class Kernels(Cpu):
    """The Triton kernels: on the GPU if there is one, else under the interpreter.

    A small batch gets a full pass. `way` forces what a large one would get: "gated" or "sifted".
    """

    def __init__(self, kind, way=None):
        super().__init__(kind)
        self.way = way

    def forced(self, docs):
        from adawidth_fast.gpu import ranking

        if isinstance(docs, BaseStore) and vars(docs).get("way") != self.way:
            docs.way = self.way
            docs.backend.replays.clear()  # they would repeat the other way
        if self.way is None:
            return nullcontext()
        return mock.patch.multiple(
            ranking,
            gating_pays=lambda corpus, lists, k, gates: self.way == "gated",
            sifting_pays=lambda corpus, lists, k, gates: gates.stops,
        )

    def rerank(self, queries, docs, candidates, k=10, **options):
        with self.forced(docs):
            return super().rerank(queries, docs, candidates, k, **options)

    def explain(self, queries, docs, candidates, k=10, **options):
        """For NumPy queries, whose results are arrays."""
        with self.forced(docs):
            return aw.explain(queries, docs, candidates, k, **options)

    def place(self, docs, metric="ip", rows="device"):
        import triton_interpreter
        from adawidth_fast.gpu import CudaMatrix, CudaStore

        triton_interpreter.adjust()
        if isinstance(docs, aw.Store):
            return CudaStore(docs, DEVICE, rows) if INTERPRETED else docs.to(DEVICE, rows=rows)
        return CudaMatrix(self.argument(docs), metric) if INTERPRETED else self.argument(docs)

    def argument(self, value):
        """A tensor on the device, with the same strides, of whatever a tensor can hold."""
        import torch

        if isinstance(value, list) and len({np.shape(row) for row in value}) == 1:
            value = np.array(value)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
            return value
        if value.size == 0 or min(value.strides) < 0:
            return torch.tensor(value.copy(), device=DEVICE)
        strides = [stride // value.itemsize for stride in value.strides]
        span = 1 + np.dot(np.array(value.shape) - 1, strides)
        memory = np.lib.stride_tricks.as_strided(value, (span,), (value.itemsize,)).copy()
        # torch's own memory starts on a cache line, which `explain` would notice; NumPy's may not.
        return torch.tensor(memory, device=DEVICE).as_strided(value.shape, strides)

    def to_numpy(self, value):
        if isinstance(value, np.ndarray | np.generic):
            return value
        assert value.device.type == DEVICE
        return value.cpu().numpy()


KINDS = ("matrix", "store", "store-no-sketch")
BACKENDS = [
    *(pytest.param(Cpu(kind), id=kind) for kind in KINDS),
    pytest.param(Kernels("matrix"), id="triton-matrix", marks=KERNELS),
    pytest.param(Kernels("store-no-sketch"), id="triton-store", marks=KERNELS),
    pytest.param(Kernels("store", "gated"), id="triton-gated", marks=KERNELS),
]
