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
from .corpus import Bands, Corpus, Shortlists, Survivors
from .cost import Trace
from .launch import INTERPRETED, REGISTERS, Launcher, power_of_two
from .passes import Scoring, block_for, chunk_for

NO_DEPTHS = 1, 0
SEGMENT = 512  # the candidates that a program sifts at a time

_PREFETCH_BYTES = 0 if INTERPRETED else 4096  # the interpreter cannot run PTX
_FEW = 12  # `Exact` finishes so few survivors sooner than it gates them again
_ROOM_FOR_WARPS = 2048

_gated = Launcher(gated_kernel, REGISTERS)
_sift = Launcher(sift_kernel, REGISTERS)


def team_for(lists: Shortlists, idle_warps: int = 4) -> tuple[int, int, Tensor]:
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
        team: tuple[int, int, Tensor],
        depths: tuple[int, int],
        trace: Trace | None,
    ) -> None:
        """Margins fill `best` for the lists within `depths`, and exact gates for the others."""
        queries, candidates, length, size, depth, skip, tape = lists
        scoring, chunk, k = Scoring.whole(corpus), chunk_for(corpus.width), best[0].shape[1]
        warps, block, scratch = team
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
        values = lists.tape.empty(lists.size, lists.depth)
        reached = lists.tape.empty(lists.size, lists.depth, dtype=torch.int32) if trace else None
        programs = min(lists.size * -(-lists.depth // SEGMENT), 8 * _ROOM_FOR_WARPS)
        tensors = values, sums, reached, None, None, None, None
        self._sift(corpus, Scoring.whole(corpus), lists, floors, programs, tensors, (0, 0, 0, 0))
        if trace and reached is not None:
            trace.read_gates(reached, self.bands is not None)
        return values

    def sift_survivors(
        self,
        corpus: Corpus,
        scoring: Scoring,
        survivors: Survivors,
        floors: Tensor,
        finalists: Shortlists,
        most_turns: int,
    ) -> Tensor:
        """Fill the candidates of `finalists`, and return their values."""
        (allowed, *span), group, lists, queue, tallies = survivors
        values = finalists.tape.full(-torch.inf, finalists.size, finalists.depth)
        programs = min(len(queue), power_of_two(4 * finalists.size, 512, 2 * _ROOM_FOR_WARPS))
        tensors = values, None, None, queue, tallies, allowed, finalists.candidates
        queued = finalists._replace(candidates=lists)
        self._sift(corpus, scoring, queued, floors, programs, tensors, (*span, group, most_turns))
        return values

    def _sift(
        self,
        corpus: Corpus,
        scoring: Scoring,
        lists: Shortlists,
        floors: Tensor | None,
        programs: int,
        tensors: tuple[Tensor | None, ...],
        integers: tuple[int, ...],
    ) -> None:
        queries, candidates, length, size, depth, skip, tape = lists
        # More warps than a full pass has would sum some types of tensor in another order.
        idle = corpus.norms is not None and 4 * programs <= _ROOM_FOR_WARPS
        warps, chunk = 4 if idle else 2, chunk_for(scoring.width)
        inputs = queries, candidates, floors, tape.empty(programs, 3 * SEGMENT, dtype=torch.int32)
        strides = *corpus.strides, self.band_stride, queries.stride(0), candidates.stride(0)
        floor_stride = 0 if floors is None else floors.shape[1]
        counts = corpus.size, scoring.width, length, len(self.stops), size, depth, int(skip)
        kind = scoring.metric, scoring.unit_rows, scoring.refined, _core.rounding_at(corpus.width)
        tiles = SEGMENT, 32 * warps, 1024 * warps // chunk, chunk, corpus.vector
        tape.launch(
            _sift,
            programs,
            warps,
            (*self.columns(corpus, scoring), *inputs, *tensors, tape.fault),
            (*strides, floor_stride, *counts, *integers),
            (*kind, corpus.rows_on_host, *tiles, _PREFETCH_BYTES),
        )
