"""A copy of a store on a CUDA device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._util.arrays import Array
from ..contract import Prepared
from ..cpu import CpuBackend
from ..plans import Cascade, Plan, Prefix, Router
from ..store import Store
from ..store.column import Runs
from ..store.snapshot import Snapshot
from .backend import CudaBackend
from .corpus import VECTOR, Batch, Corpus
from .ids import IdTable
from .launch import usable_device
from .passes import fits_a_program, rank_at, score_band
from .rotation import Rotation
from .stages import Gates, Routes
from .tape import Tape

_UPLOAD_BYTES = 2**24


def _pieces(runs: Runs, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """A column's rows on the device, in pieces, so that a mapped store is never copied whole."""
    offset = 0
    for run in runs:
        step = max(1, _UPLOAD_BYTES // max(1, run[:1].nbytes))
        for first in range(0, len(run), step):
            piece = torch.from_numpy(np.array(run[first : first + step])).to(device)
            yield slice(offset + first, offset + first + len(piece)), piece
        offset += len(run)


def _upload(view: Snapshot, device: torch.device) -> Corpus:
    size, (_, metric, width) = view.catalog.size, view.encoder.space
    stride = -(-width // VECTOR) * VECTOR
    rows = torch.zeros(size, stride, dtype=torch.float16, device=device)
    for places, piece in _pieces(view.rows, device):
        rows[places, :width] = piece
    norms = torch.from_numpy(np.concatenate(view.norms)).to(device)
    removed = None if view.removed is None else torch.from_numpy(view.removed.copy()).to(device)
    sketch = scales = None
    if view.sketch is not None:
        scales = torch.from_numpy(view.sketch[0].copy()).to(device)
        bands = _core.sketch_bands(width)
        sketch = torch.empty(bands, size, _core.BAND_BYTES, dtype=torch.int8, device=device)
        for target, runs in zip((sketch[:1], sketch[1:]), view.sketch[1:], strict=True):
            for places, piece in _pieces(runs, device):
                shape = len(piece), len(target), _core.BAND_BYTES
                target[:, places] = piece.view(shape).transpose(0, 1)
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()  # calls may come on any stream
    cosine = metric == "cosine"
    return Corpus(
        device, rows, size, width, (stride, 1), VECTOR, cosine, removed, norms, sketch, scales
    )


class CudaStore(CudaBackend):
    """A store as it was when `Store.to` copied it. Later changes to that do not reach it."""

    _always_gate = False  # lets tests reach the exact gates with small batches

    def __init__(self, store: Store, device: Any) -> None:
        device = usable_device(device)
        view = store._view
        self._host = host = Store(view)
        self.adapter, self.dim = host.adapter, host.dim
        self._space, self._dim, self._has_sketch = host._space, host.dim, view.sketch is not None
        self._corpus = _upload(view, device)
        self._rotation = None
        if self.adapter.reflections:
            self._rotation = Rotation(self.adapter, self.width, device)
        if view.catalog.kind == "strings":
            self._names = view.catalog
        elif view.ids is not None:
            self._table = IdTable(view.catalog, device)
        # Kept as long as the store, since a captured graph may refer to them.
        self._stages: dict[Plan, Gates | Routes] = {}
        self._replays = {}

    def __len__(self) -> int:
        return len(self._host)

    def __contains__(self, doc: Any) -> bool:
        return doc in self._host

    def __repr__(self) -> str:
        shape = f"{len(self)} x {self.width}"
        return f"CudaStore({shape}, metric={self.metric!r}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a CudaStore cannot be pickled; send the Store, and call .to(device) there")

    @property
    def ids(self) -> Array:
        return self._host.ids

    @property
    def plans(self) -> Mapping[str, Plan]:
        return MappingProxyType(self._host.plans)

    def to(self, device: Any) -> Any:
        """The same documents on another device, or as a new `Store` for "cpu"."""
        if str(device) != "cpu" and usable_device(device) == self.device:
            return self
        return Store(self._host._view).to(device)

    def prepare(self, queries: Any, *, threads: int | None = None) -> Prepared:
        """Rotate queries once, for several calls."""
        nobody = np.empty((*np.shape(self._vectors(queries))[:-1], 0), np.int64)

        def work(batch: Batch) -> tuple[Tensor]:
            score_band(self._corpus, batch, 0, 0)  # checks the queries
            return (batch.queries[:, : self.width].detach().to(torch.float32, copy=True),)

        return Prepared(self._run(queries, nobody, False, self.width, work, 1)[0], self._space)

    def _twin(self) -> CpuBackend:
        return self._host

    def _rotated(self, tape: Tape, queries: Tensor, width: int) -> Tensor:
        return queries if self._rotation is None else self._rotation.apply(tape, queries, width)

    def _stages_for(self, plan: Plan, k: int, batch: Batch) -> Gates | Routes | None:
        """None where a plain pass serves best."""
        if isinstance(plan, Prefix):
            return None
        stages = self._stages.get(plan)
        if stages is None:
            # The core checks a plan's fields against the width, which the kernels rely on.
            self._host._rerank(np.empty((0, self._dim)), np.empty((0, 0), int), k, plan, False, 1)
            corpus = self._corpus
            made = Routes.of(plan, corpus) if isinstance(plan, Router) else Gates.of(plan, corpus)
            stages = self._stages.setdefault(plan, made)
        if isinstance(stages, Routes):
            return stages
        if not stages.stages or not fits_a_program(batch.depth, k):
            return None
        # A cascade's gates decide its result, which must not depend on the batch.
        forced = self._always_gate or isinstance(plan, Cascade)
        return stages if forced or stages.beat_a_full_pass(batch, k, self.width) else None

    def _rank(self, plan: Plan, k: int, batch: Batch) -> tuple[Tensor, Tensor]:
        stages = self._stages_for(plan, k, batch)
        if stages is None:
            return rank_at(self._corpus, batch, k, self._reach(plan))
        return stages.rank(self._corpus, batch, k, None)

    def _trace(self, plan: Plan, k: int, batch: Batch) -> tuple[Tensor, Tensor, bool]:
        stages, corpus = self._stages_for(plan, k, batch), self._corpus
        if stages is None:
            return super()._trace(plan, k, batch)
        depth = batch.depth if isinstance(stages, Gates) else 1
        marks = batch.tape.empty(batch.size, depth, dtype=torch.int32)
        stages.rank(corpus, batch, k, marks)
        if isinstance(stages, Routes):
            return marks, marks * 0, False
        finished, stops = marks < 0, torch.where(marks < 0, ~marks, marks)
        if stages.sketch is not None:
            return finished * corpus.width, stops, False
        return stops.masked_fill(finished, corpus.width), stops * 0, not corpus.cosine
