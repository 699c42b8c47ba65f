"""`Exact` and `Cascade`: add a band, gate, and score the survivors at full width."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core

from .best import NO_SCORE, kth_best, write_best
from .estimates import first_estimates, gain_and_scale, next_estimates, within_margin
from .inputs import scored_norm, take_rows
from .sweeps import UNDERFLOW, pack, sweep_rows

LIKELY_GAIN = tl.constexpr(_core.LIKELY_GAIN)
CROWD = tl.constexpr(30)  # so many times k survivors show that the threshold is too low


@triton.jit
def gated_kernel(
    docs: tl.tensor,
    residuals: tl.tensor,
    removed: tl.tensor,
    norms: tl.tensor,
    bands: tl.tensor,
    centre: tl.tensor,
    scales: tl.tensor,
    stops: tl.tensor,
    factors: tl.tensor,
    queries: tl.tensor,
    candidates: tl.tensor,
    scratch: tl.tensor,
    best_scores: tl.tensor,
    best_rows: tl.tensor,
    reached: tl.tensor,
    fault: tl.tensor,
    row_stride: tl.tensor,
    band_stride: tl.tensor,
    query_stride: tl.tensor,
    list_stride: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    stages: tl.tensor,
    few: tl.tensor,
    fewest: tl.tensor,
    most: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    skip: tl.tensor,
    METRIC: tl.constexpr,
    REFINED: tl.constexpr,
    ROUNDING: tl.constexpr,
    ROWS_ON_HOST: tl.constexpr,
    BLOCK: tl.constexpr,
    BAND_TILE: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """A program ranks one shortlist, of at most BLOCK candidates.

    Stage s reads up to stops[s]. With `factors` the gates are margins, and serve only the lists of
    `fewest` to `most` real candidates. Without, they are exact, and serve all the other lists.
    Gating ends once `few` or fewer are left.
    `reached`, if given, gets each candidate's last stop, or ~stop if it was then finished.
    """
    ROWS_AHEAD: tl.constexpr = 0 if ROWS_ON_HOST else AHEAD
    index = tl.program_id(0).to(tl.int64)
    scratch += index * (3 * BLOCK)
    slots = tl.arange(0, BLOCK)
    ids = candidates + index * list_stride + slots
    rows = take_rows(ids, slots < depth, size, removed, skip, fault)
    query = queries + index * query_stride
    norm = scored_norm(query, length, width, fault, METRIC)
    gain, scale = gain_and_scale(norm, METRIC)

    alive = rows >= 0
    count = tl.sum(alive.to(tl.int32))
    vouched = (count >= fewest) & (count <= most)
    if vouched if factors is None else ~vouched:
        return
    sums, errors, unread, query_unread = first_estimates(
        norms, bands, rows, norm, gain, METRIC, ROUNDING
    )
    scores = tl.full([BLOCK], NO_SCORE, tl.float32)
    last_stops = tl.zeros([BLOCK], tl.int32)
    threshold = tl.full([], NO_SCORE, tl.float32)

    stage = 0
    start = tl.zeros([], tl.int32)
    while (stage < stages) & (count > few):
        stop = tl.load(stops + stage)
        if factors is not None:
            factor = tl.load(factors + stage)
        sums, errors, unread, query_unread, margins = next_estimates(
            docs, bands, centre, scales, row_stride, band_stride, width, scratch, rows, alive,
            count, query, gain, start, stop, sums, errors, unread, query_unread,
            ROUNDING, BAND_TILE, ROWS_AHEAD if bands is None else AHEAD,
        )  # fmt: skip
        start = stop
        stage += 1
        last_stops = tl.where(alive, stop, last_stops)

        if factors is not None:
            cutoff = kth_best(tl.where(alive, sums, NO_SCORE), k)
            alive &= within_margin(sums, errors, margins, factor) >= cutoff
        else:
            if ROWS_ON_HOST:  # where a row costs more than all of its bands
                threshold = kth_best(tl.where(alive, sums - margins, NO_SCORE), k) - UNDERFLOW
            alive &= sums + margins >= threshold
        count = tl.sum(alive.to(tl.int32))
        if factors is None:  # noqa: SIM102 (decided as it compiles)
            if stage == stages if ROWS_ON_HOST else (threshold == NO_SCORE) | (count > CROWD * k):
                # Finishing those that look set to enter the top k raises the threshold early.
                likely = tl.where(alive, sums + LIKELY_GAIN * margins, NO_SCORE)
                floor = kth_best(likely, k if ROWS_ON_HOST else k + k // 2 + 1)
                leading = alive & (likely >= tl.maximum(threshold, floor))
                finished, _ = sweep_rows(
                    docs, residuals, row_stride, scratch, pack(rows, leading, scratch), leading,
                    tl.sum(leading.to(tl.int32)), query, gain, 0, width,
                    METRIC, False, REFINED, TILE, CHUNK, ROWS_AHEAD,
                )  # fmt: skip
                scores = tl.where(leading, finished, scores)
                threshold = kth_best(scores, k) - UNDERFLOW
                alive &= ~leading & (sums + margins >= threshold)
                count = tl.sum(alive.to(tl.int32))

    finished, _ = sweep_rows(
        docs, residuals, row_stride, scratch, pack(rows, alive, scratch), alive,
        count, query, gain, 0, width, METRIC, False, REFINED, TILE, CHUNK, ROWS_AHEAD,
    )  # fmt: skip
    scores = tl.where(alive, finished, scores)
    if reached is not None:
        marks = tl.where(scores > NO_SCORE, ~last_stops, last_stops)
        tl.store(reached + index * depth + slots, marks, mask=slots < depth)
    if METRIC == "cosine":
        scores = tl.where(scores > NO_SCORE, scores * scale, NO_SCORE)
    write_best(scores, rows, k, best_scores + index * k, best_rows + index * k)
