"""Passes that read every candidate to the same width, and the choice of the best k."""

import torch
from torch import Tensor

from ..kernels.band import band_kernel
from ..kernels.best import best_kernel
from .corpus import Batch, Corpus
from .launch import Launcher, power_of_two

# One program can rank a shortlist of this depth and return this many; the rest is sorted.
DEEPEST_BLOCK = 4096
MOST_RANKS = 128

_BAND_VALUES = 2048  # that a program of two warps reads at a time
_BEST_PER_WARP = 512  # candidates

_band = Launcher(band_kernel)
_best = Launcher(best_kernel)


def fits_a_program(depth: int, k: int) -> bool:
    return 0 < depth <= DEEPEST_BLOCK and k <= MOST_RANKS


def block_for(depth: int) -> int:
    return power_of_two(depth, 128, DEEPEST_BLOCK)


def chunk_for(coordinates: int) -> int:
    """How many coordinates to sum at a time. This alone fixes the order of a score's sum."""
    return 256 if coordinates > 384 else 128 if coordinates > 64 else 64


def new_results(batch: Batch, k: int) -> tuple[Tensor, Tensor]:
    return batch.tape.empty(batch.size, k), batch.tape.empty(batch.size, k, dtype=torch.int64)


def score_band(
    corpus: Corpus,
    batch: Batch,
    start: int,
    stop: int,
    unit_query: bool = False,
    unit_rows: bool = False,
    stops: Tensor | None = None,
) -> Tensor:
    """Each candidate's score over [start, stop), or up to its query's entry in `stops`."""
    queries, candidates, length, size, depth, skip, tape = batch
    scores = tape.empty(size, depth)
    chunk = chunk_for(stop - start)
    tile = _BAND_VALUES // chunk
    strides = (*corpus.strides, queries.stride(0), candidates.stride(0))
    tape.launch(
        _band,
        size * -(-depth // tile),
        2,
        (corpus.rows, corpus.removed, queries, candidates, stops, scores, tape.fault),
        (*strides, corpus.size, length, depth, start, stop, int(skip)),
        (unit_query, unit_rows, tile, chunk, corpus.vector),
    )
    return scores


def best_of(scores: Tensor, batch: Batch, k: int) -> tuple[Tensor, Tensor]:
    """The k best scores and their rows: equal scores in row order, and each row once."""
    candidates, depth = batch.candidates, batch.depth
    best_scores, best_rows = new_results(batch, k)
    if fits_a_program(depth, k):
        block = block_for(depth)
        batch.tape.launch(
            _best,
            batch.size,
            max(1, block // _BEST_PER_WARP),
            (scores, candidates, best_scores, best_rows),
            (candidates.stride(0), depth, k),
            (block,),
        )
        return best_scores, best_rows
    rows, order = candidates.masked_fill(scores == -torch.inf, -1).sort()
    scores = scores.gather(1, order) + 0.0  # -0 ties with 0
    scores[:, 1:].masked_fill_(rows[:, 1:] == rows[:, :-1], -torch.inf)
    scores, order = scores.sort(descending=True, stable=True)
    best_scores.fill_(-torch.inf)[:, :depth] = scores[:, :k]
    best_rows[:, :depth] = rows.gather(1, order[:, :k])
    return best_scores, best_rows.masked_fill_(best_scores == -torch.inf, -1)


def rank_at(
    corpus: Corpus, batch: Batch, k: int, width: int, stops: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The best k by the metric on the first `width` coordinates, or on each query's `stops`."""
    unit_already = corpus.norms is not None and width == corpus.width and stops is None
    unit_rows = corpus.cosine and not unit_already
    return best_of(score_band(corpus, batch, 0, width, corpus.cosine, unit_rows, stops), batch, k)
