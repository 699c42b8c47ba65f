"""Passes that decide between bands who goes on: `Exact`, `Cascade` and `Router`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _core
from ..kernels.gated import gated_kernel
from ..kernels.routed import routed_kernel
from ..plans import Cascade, Plan, Router
from .corpus import Batch, Corpus
from .launch import INTERPRETED, Launcher
from .passes import best_of, block_for, chunk_for, fits_a_program, new_results, rank_at, score_band

_PREFETCH_BYTES = 0 if INTERPRETED else 4096  # the interpreter cannot run PTX
_FEW = 12  # `Exact` finishes so few survivors sooner than it gates them again
_REGISTERS = 128  # a thread's; more would leave too few programs to hide the memory's latency

_gated = Launcher(gated_kernel, _REGISTERS)
_routed = Launcher(routed_kernel, _REGISTERS)


def _layout(batch: Batch, idle_warps: int) -> tuple[int, int, Tensor]:
    """A program's warps, the block for its shortlist, and every program's scratch space.

    Small teams get most through; `idle_warps` finish soonest while the GPU has room for them.
    """
    block = block_for(batch.depth)
    warps = max(idle_warps if batch.size * idle_warps <= 2048 else 2, block // 256)
    return warps, block, batch.tape.empty(batch.size, 3 * block, dtype=torch.int32)


class Gates(NamedTuple):
    """The stages of `Exact` or of a `Cascade`, on a store's device."""

    stages: int
    stops: Tensor
    factors: Tensor | None  # None for the exact gate
    sketch: Tensor | None  # None if the stages read the rows

    @classmethod
    def of(cls, plan: Plan, corpus: Corpus) -> Gates:
        sketch, codes, factors = corpus.sketch, _core.BAND_CODES, None
        band_ends = range(0) if sketch is None else range(codes, len(sketch) * codes + 1, codes)
        if isinstance(plan, Cascade):
            stops = list(plan.widths)
            factors = torch.tensor(plan.factors, dtype=torch.float32, device=corpus.device)
            sketch = sketch if all(stop in band_ends for stop in stops) else None
        else:
            stops = list(band_ends or range(128, corpus.width * 3 // 4 + 1, 128))
        table = torch.tensor(stops, dtype=torch.int32, device=corpus.device)
        return cls(len(stops), table, factors, sketch)

    def beat_a_full_pass(self, batch: Batch, k: int, width: int) -> bool:
        """Gates are a chain of waits, which only many long lists can hide."""
        cost = 1 if self.sketch is not None else 2
        return (
            batch.depth >= 8 * k * cost
            and batch.size >= max(128, 4 * k)
            and batch.size * batch.depth * width >= 2**26 * cost
        )

    def rank(
        self, corpus: Corpus, batch: Batch, k: int, reached: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        queries, candidates, length, size, depth, skip, tape = batch
        warps, block, scratch = _layout(batch, 4)
        best, chunk = new_results(batch, k), chunk_for(corpus.width)
        few = _FEW if self.factors is None else k
        columns = corpus.rows, corpus.removed, corpus.norms, self.sketch, corpus.scales
        outputs = scratch, *best, reached, tape.fault
        strides = corpus.size * _core.BAND_BYTES, queries.stride(0), candidates.stride(0)
        counts = corpus.size, corpus.width, length, self.stages, few, depth, k, int(skip)
        tape.launch(
            _gated,
            size,
            warps,
            (*columns, self.stops, self.factors, queries, candidates, *outputs),
            (corpus.strides[0], *strides, *counts),
            (corpus.cosine, block, 32 * warps, 1024 * warps // chunk, chunk, _PREFETCH_BYTES),
        )
        return best


class Routes(NamedTuple):
    """A `Router` on a store's device."""

    plan: Router
    tables: tuple[Tensor, ...]

    @classmethod
    def of(cls, plan: Router, corpus: Corpus) -> Routes:
        widths = np.array(plan.widths, np.int32)
        prices = np.float32(plan.price) * (widths - widths[0]).astype(np.float32)
        arrays = widths, prices, _core.FEATURE_WEIGHTS, plan.features, plan.thresholds, plan.leaves
        tables = [torch.from_numpy(array.copy()).to(corpus.device) for array in arrays]
        return cls(plan, tuple(tables))

    def rank(
        self, corpus: Corpus, batch: Batch, k: int, widths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The best k. `widths`, if given, gets each query's width."""
        if fits_a_program(batch.depth, k):
            return self._rank_blocks(corpus, batch, k, widths)
        # The route depends on the leaders alone, and they fit a program.
        if widths is None:
            widths = batch.tape.empty(batch.size, dtype=torch.int32)
        first = score_band(corpus, batch, 0, self.plan.widths[0], corpus.cosine, corpus.cosine)
        _, leaders = best_of(first, batch, _core.ROUTER_DEPTH)
        short = batch._replace(candidates=leaders, depth=_core.ROUTER_DEPTH)
        self._rank_blocks(corpus, short, 1, widths)
        return rank_at(corpus, batch, k, self.plan.widths[0], widths)

    def _rank_blocks(
        self, corpus: Corpus, batch: Batch, k: int, widths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        queries, candidates, length, size, depth, skip, tape = batch
        warps, block, scratch = _layout(batch, 8)
        best, chunk = new_results(batch, k), chunk_for(self.plan.widths[0])
        _, trees, splits = self.plan.features.shape
        outputs = scratch, *best, widths, tape.fault
        counts = corpus.size, length, len(self.plan.widths), trees, splits, depth, k, int(skip)
        tape.launch(
            _routed,
            size,
            warps,
            (corpus.rows, corpus.removed, *self.tables, queries, candidates, *outputs),
            (corpus.strides[0], queries.stride(0), candidates.stride(0), *counts),
            (corpus.cosine, block, 2048 * warps // chunk, chunk),
        )
        return best
