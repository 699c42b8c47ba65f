"""Launches the kernels that decide between stages who goes on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _core
from ..contract import Stage
from ..kernels.gated import gated_kernel
from ..kernels.sift import sift_kernel
from ..sketch.bands import band_ends
from .corpus import Bands, Corpus, Shortlists
from .cost import Trace
from .launch import INTERPRETED, REGISTERS, Launcher
from .passes import Scoring, block_for, chunk_for

NO_DEPTHS = 1, 0

_PREFETCH_BYTES = 0 if INTERPRETED else 4096  # the interpreter cannot run PTX
_FEW = 12  # `Exact` finishes so few survivors sooner than it gates them again
_ROOM_FOR_WARPS = 2048
_SEGMENT = 512

_gated = Launcher(gated_kernel, REGISTERS)
_sift = Launcher(sift_kernel, REGISTERS)


def team_for(lists: Shortlists, idle_warps: int) -> tuple[int, int, Tensor]:
    """A program's warps, the block for its shortlist, and every program's scratch space.

    Small teams get most through; `idle_warps` finish soonest while the GPU has room for them.
    """
    block = block_for(lists.depth)
    warps = max(idle_warps if lists.size * idle_warps <= _ROOM_FOR_WARPS else 2, block // 256)
    return warps, block, lists.tape.empty(lists.size, 3 * block, dtype=torch.int32)


class Gates(NamedTuple):
    """A program's stages before its last."""

    stops: tuple[int, ...] = ()
    factors: tuple[float, ...] | None = None  # None if the gates are exact
    bands: Bands | None = None  # None if the stages read the rows

    @classmethod
    def of(cls, stages: Sequence[Stage], corpus: Corpus) -> Gates:
        if not stages:
            return cls()
        stops, factors = tuple(s.stop for s in stages), tuple(s.factor for s in stages)
        bands = corpus.bands if all(stop in band_ends(corpus.width) for stop in stops) else None
        return cls(stops, factors if stages[0].rule == "margin" else None, bands)

    def first(self, count: int) -> Gates:
        return Gates(self.stops[:count], self.factors and self.factors[:count], self.bands)

    def columns(self, corpus: Corpus, scoring: Scoring) -> tuple[Tensor | None, ...]:
        """The first arguments of both kernels."""
        bands = self.bands[:3] if self.bands else (None, None, None)
        stops = corpus.table(self.stops, torch.int32) if self.stops else None
        factors = corpus.table(self.factors, torch.float32) if self.factors else None
        return corpus.rows, scoring.residuals, corpus.removed, corpus.norms, *bands, stops, factors

    @property
    def band_stride(self) -> int:
        return self.bands.codes.stride(0) if self.bands else 0

    def rank(
        self,
        corpus: Corpus,
        lists: Shortlists,
        best: tuple[Tensor, Tensor],
        depths: tuple[int, int],
        trace: Trace | None,
    ) -> None:
        """Margins fill `best` for the lists within `depths`, and exact gates for the others."""
        queries, candidates, length, size, depth, skip, tape = lists
        scoring, chunk, k = Scoring.whole(corpus), chunk_for(corpus.width), best[0].shape[1]
        warps, block, scratch = team_for(lists, 4)
        reached = tape.full(0, size, depth, dtype=torch.int32) if trace else None
        few = k if self.factors or corpus.rows_on_host else _FEW
        columns = self.columns(corpus, scoring)
        if not self.stops:
            columns = (*columns[:-2], corpus.table((0,), torch.int32), None)
        strides = corpus.strides[0], self.band_stride, queries.stride(0), candidates.stride(0)
        counts = corpus.size, corpus.width, length, len(self.stops), few
        kind = corpus.metric, scoring.refined, _core.rounding_at(corpus.width), corpus.rows_on_host
        tape.launch(
            _gated,
            size,
            warps,
            (*columns, queries, candidates, scratch, *best, reached, tape.fault),
            (*strides, *counts, *(min(end, _core.MAX_ROWS) for end in depths), depth, k, int(skip)),
            (*kind, block, 32 * warps, 1024 * warps // chunk, chunk, _PREFETCH_BYTES),
        )
        if trace and reached is not None:
            trace.read_gates(reached, self.bands is not None)

    def sift(
        self,
        corpus: Corpus,
        lists: Shortlists,
        floors: Tensor | None,
        trace: Trace | None = None,
        sums: Tensor | None = None,
    ) -> Tensor:
        """The values of `sift_kernel`. A floor is the last of its query's row of `floors`."""
        queries, candidates, length, size, depth, skip, tape = lists
        scoring, chunk = Scoring.whole(corpus), chunk_for(corpus.width)
        turns = size * -(-depth // _SEGMENT)
        warps = 4 if 4 * turns <= _ROOM_FOR_WARPS else 2
        programs = min(turns, 8 * _ROOM_FOR_WARPS)
        scratch = tape.empty(programs, 3 * _SEGMENT, dtype=torch.int32)
        values = tape.empty(size, depth)
        reached = tape.empty(size, depth, dtype=torch.int32) if trace else None
        outputs = scratch, values, sums, reached, tape.fault
        strides = *corpus.strides, self.band_stride, queries.stride(0), candidates.stride(0)
        floor_stride = 0 if floors is None else floors.shape[1]
        counts = corpus.size, scoring.width, length, len(self.stops), size, depth, int(skip)
        kind = scoring.metric, scoring.unit_rows, scoring.refined, _core.rounding_at(corpus.width)
        tiles = _SEGMENT, 32 * warps, 1024 * warps // chunk, chunk, corpus.vector
        tape.launch(
            _sift,
            programs,
            warps,
            (*self.columns(corpus, scoring), queries, candidates, floors, *outputs),
            (*strides, floor_stride, *counts),
            (*kind, corpus.rows_on_host, *tiles, _PREFETCH_BYTES),
        )
        if trace and reached is not None:
            trace.read_gates(reached, self.bands is not None)
        return values
