"""The back ends that the shared cases run on."""

import numpy as np
import pytest

import adawidth_fast as aw


class Cpu:
    """Puts a case's documents and arguments where a back end wants them, and brings results back."""

    def __init__(self, kind):
        self.kind = kind
        self.is_store = kind != "matrix"

    def place(self, docs):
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
            return self.place(rows)
        adapter, sketch = aw.Adapter.identity(rows.shape[1]), self.kind == "store"
        return self.place(aw.Store.build(rows, adapter=adapter, metric=metric, sketch=sketch))

    def rerank(self, queries, docs, candidates, k=10, **options):
        found = aw.rerank(self.argument(queries), docs, self.argument(candidates), k, **options)
        return aw.Result(*map(self.to_numpy, found))

    def score(self, queries, docs, candidates, **options):
        sums = aw.score(self.argument(queries), docs, self.argument(candidates), **options)
        return self.to_numpy(sums)


BACKENDS = [pytest.param(Cpu(kind), id=kind) for kind in ("matrix", "store", "store-no-sketch")]
