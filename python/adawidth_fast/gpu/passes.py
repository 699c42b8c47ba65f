"""Passes that read every candidate to the same width, and the choice of the best k."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._util.checks import Metric
from ..kernels.band import band_kernel
from ..kernels.best import best_kernel
from .corpus import Corpus, Shortlists
from .faults import may_wait
from .launch import Launcher, power_of_two

# One program can rank a shortlist of this depth and return this many.
DEEPEST_BLOCK = 4096
MOST_RANKS = 128
BYTES_A_CANDIDATE = 48  # of scratch space, at most

_BAND_VALUES = 2048  # that a program of two warps reads at a time
_BEST_PER_WARP = 512  # candidates
_SORTED_AT_ONCE = 2**21

_band = Launcher(band_kernel)
_best = Launcher(best_kernel)


class Scoring(NamedTuple):
    """How rows become scores."""

    metric: Metric
    width: int
    unit_rows: bool  # whether to divide by the rows' norms
    residuals: Tensor | None

    @classmethod
    def whole(cls, corpus: Corpus) -> "Scoring":
        unit_rows = corpus.metric == "cosine" and corpus.norms is None
        return cls(corpus.metric, corpus.width, unit_rows, corpus.residuals)

    @classmethod
    def prefix(cls, corpus: Corpus, width: int) -> "Scoring":
        return cls(corpus.metric, width, corpus.metric == "cosine", None)

    @classmethod
    def raw(cls, corpus: Corpus, stop: int) -> "Scoring":
        """As `score` sums them."""
        return cls("l2" if corpus.metric == "l2" else "ip", stop, False, corpus.residuals)

    @property
    def refined(self) -> int:
        return 0 if self.residuals is None else self.residuals.shape[1]


def fits_a_program(depth: int, k: int) -> bool:
    return 0 < depth <= DEEPEST_BLOCK and k <= MOST_RANKS


def block_for(depth: int) -> int:
    return power_of_two(depth, 128, DEEPEST_BLOCK)


def chunk_for(coordinates: int) -> int:
    """How many coordinates to sum at a time. This alone fixes the order of a score's sum."""
    return 256 if coordinates > 384 else 128 if coordinates > 64 else 64


def new_results(lists: Shortlists, k: int) -> tuple[Tensor, Tensor]:
    return lists.tape.empty(lists.size, k), lists.tape.empty(lists.size, k, dtype=torch.int64)


def score_all(
    corpus: Corpus, lists: Shortlists, scoring: Scoring, start: int = 0, stops: Tensor | None = None
) -> Tensor:
    """Each candidate's score from `start` to the scoring's width, or to its query's `stops`."""
    queries, candidates, length, size, depth, skip, tape = lists
    scores = tape.empty(size, depth)
    chunk = chunk_for(scoring.width - start)
    tile = _BAND_VALUES // chunk
    columns = corpus.rows, scoring.residuals, corpus.removed
    strides = (*corpus.strides, queries.stride(0), candidates.stride(0))
    tape.launch(
        _band,
        size * -(-depth // tile),
        2,
        (*columns, queries, candidates, stops, scores, tape.fault),
        (*strides, corpus.size, length, depth, start, scoring.width, int(skip)),
        (scoring.metric, scoring.unit_rows, scoring.refined, tile, chunk, corpus.vector),
    )
    return scores


def live_rows(corpus: Corpus, lists: Shortlists) -> Tensor:
    """The candidates as int64, with -1 for any that may not be read."""
    rows = lists.candidates.long()
    live = (rows >= 0) & (rows < corpus.size)
    if corpus.removed is not None:
        live &= corpus.removed[rows * live >> 3] >> (rows & 7) & 1 == 0
    return rows.where(live, -1)


def leading_count(depth: int, k: int, device: torch.device) -> int:
    """How many of the highest values to look at first. They nearly always hold the best k."""
    count = 2 * k + 16
    return count if depth > 2 * count and may_wait(device) else depth


def best_of(scores: Tensor, lists: Shortlists, k: int) -> tuple[Tensor, Tensor]:
    """The k best scores and their rows: equal scores in row order, and each row once."""
    candidates, depth, tape = lists.candidates, lists.depth, lists.tape
    if fits_a_program(depth, k):
        best, block = new_results(lists, k), block_for(depth)
        integers = candidates.stride(0), depth, k
        warps = max(1, block // _BEST_PER_WARP)
        tape.launch(_best, lists.size, warps, (scores, candidates, *best), integers, (block,))
        return best

    tape.abandon()
    candidates = candidates.long() if candidates.dtype == torch.uint32 else candidates
    if (count := leading_count(depth, k, tape.device)) < depth:
        leading, places = scores.topk(count, sorted=False)
        best = best_of(leading, lists.with_candidates(candidates.gather(1, places)), k)
        cutoff = leading.amin(1)
        if ((best[0][:, -1] > cutoff) | (cutoff == -torch.inf)).all():
            return best
    best_scores = tape.full(-torch.inf, lists.size, k)
    best_rows = tape.empty(lists.size, k, dtype=torch.int64)
    step = max(1, _SORTED_AT_ONCE // depth)
    for part in (slice(first, first + step) for first in range(0, lists.size, step)):
        rows, order = candidates[part].masked_fill(scores[part] == -torch.inf, -1).sort()
        values = scores[part].gather(1, order) + 0.0  # -0 ties with 0
        values[:, 1:].masked_fill_(rows[:, 1:] == rows[:, :-1], -torch.inf)
        values, order = values.sort(descending=True, stable=True)
        best_scores[part, :depth] = values[:, :k]
        best_rows[part, :depth] = rows.gather(1, order[:, :k])
    return best_scores, best_rows.masked_fill_(best_scores == -torch.inf, -1)


def full_pass(corpus: Corpus, lists: Shortlists, k: int, scoring: Scoring) -> tuple[Tensor, Tensor]:
    return best_of(score_all(corpus, lists, scoring), lists, k)
