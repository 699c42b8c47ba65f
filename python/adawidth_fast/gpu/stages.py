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
from .launch import Launcher
from .passes import best_of, block_for, chunk_for, fits_a_program, new_results, rank_at, score_band

MOST_PROGRAMS = 4096
GATED = None
ROUTED = None
FEW = 4

_gated = Launcher(gated_kernel)
_routed = Launcher(routed_kernel)


def _team(batch: Batch) -> tuple[int, int, int, Tensor]:
    """The programs, the warps in each, the block that holds a shortlist, and their scratch."""
    block = block_for(batch.depth)
    warps = 16 if batch.size <= 128 else max(4, min(16, block // 128))
    programs = min(batch.size, MOST_PROGRAMS * 512 // max(block, 512))
    scratch = torch.empty(programs * 3 * block, dtype=torch.int32, device=batch.queries.device)
    return programs, warps, block, scratch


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

    def pay_for(self, size: int, depth: int, k: int) -> bool:
        """Whether gating beats a full pass."""
        return self.stages > 0 and fits_a_program(depth, k) and depth > 2 * k

    def rank(
        self, corpus: Corpus, batch: Batch, k: int, reached: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        queries, candidates, length, size, depth, skip, fault = batch
        programs, warps, block, scratch = _team(batch)
        best = new_results(corpus.device, size, k)
        chunk = chunk_for(corpus.width)
        band_tile, tile = 32 * warps, 1024 * warps // chunk
        if GATED:
            warps, band_tile, tile = GATED
        few = FEW if self.factors is None else k
        columns = corpus.rows, corpus.removed, corpus.norms, self.sketch, corpus.scales
        strides = corpus.size * _core.BAND_BYTES, queries.stride(0), candidates.stride(0)
        counts = corpus.size, corpus.width, length, self.stages, few, size, depth, k, int(skip)
        _gated(
            corpus.device,
            programs,
            warps,
            (
                *columns,
                self.stops,
                self.factors,
                queries,
                candidates,
                scratch,
                *best,
                reached,
                fault,
            ),
            (corpus.strides[0], *strides, *counts),
            (corpus.cosine, block, band_tile, tile, chunk),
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
            widths = torch.empty(batch.size, dtype=torch.int32, device=corpus.device)
        first = score_band(corpus, batch, 0, self.plan.widths[0], corpus.cosine, corpus.cosine)
        _, leaders = best_of(first, batch, _core.ROUTER_DEPTH)
        short = batch._replace(candidates=leaders, depth=_core.ROUTER_DEPTH)
        self._rank_blocks(corpus, short, 1, widths)
        return rank_at(corpus, batch, k, self.plan.widths[0], widths)

    def _rank_blocks(
        self, corpus: Corpus, batch: Batch, k: int, widths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        queries, candidates, length, size, depth, skip, fault = batch
        programs, warps, block, scratch = _team(batch)
        best = new_results(corpus.device, size, k)
        chunk = chunk_for(self.plan.widths[0])
        tile = 2048 * warps // chunk
        if ROUTED:
            warps, tile = ROUTED
        _, trees, splits = self.plan.features.shape
        columns = corpus.rows, corpus.removed
        counts = corpus.size, length, len(self.plan.widths), trees, splits, size, depth, k
        _routed(
            corpus.device,
            programs,
            warps,
            (*columns, *self.tables, queries, candidates, scratch, *best, widths, fault),
            (corpus.strides[0], queries.stride(0), candidates.stride(0), *counts, int(skip)),
            (corpus.cosine, block, tile, chunk),
        )
        return best
