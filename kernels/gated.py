"""`Exact` and `Cascade`: add a band, gate, and score the survivors at full width."""

import triton
import triton.language as tl

from .band import NO_SCORE
from .best import kth_best, write_best
from .inputs import checked_norm, inverse_norm, query_norm, take_rows, taming_gain
from .sweeps import BAND_CODES, pack, quantise_band, sweep_rows, sweep_sketch

UNDERFLOW = tl.constexpr(1e-30)  # covers products that underflow, whose error is absolute
UNIT_NORM_ABOVE = tl.constexpr(1.0005)  # a unit row rounded to fp16 is no longer than this
LIKELY_GAIN = tl.constexpr(0.1)  # relevant rows tend to gain this share of their tail's bound


@triton.jit
def finish(
    docs: tl.tensor,
    row_stride: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """Full-width sums, in the order of a full pass."""
    places = pack(rows, chosen, scratch)
    sums, _ = sweep_rows(
        docs, row_stride, scratch, places, chosen, count, query, gain, 0, width, False, TILE, CHUNK
    )
    return sums


@triton.jit
def gated_kernel(
    docs: tl.tensor,
    removed: tl.tensor,
    norms: tl.tensor,
    sketch: tl.tensor,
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
    batch: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    skip: tl.tensor,
    COSINE: tl.constexpr,
    BLOCK: tl.constexpr,
    BAND_TILE: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A program ranks whole shortlists, of at most BLOCK candidates, one after another.

    Stage s reads up to stops[s], from the sketch if there is one. With `factors` the gate is the
    cascade's, and without them it is exact. Gating ends once `few` or fewer are left.
    `reached`, if given, gets each candidate's last stop, or ~stop if it was then finished.
    """
    scratch += tl.program_id(0).to(tl.int64) * (3 * BLOCK)
    slots = tl.arange(0, BLOCK)
    rounding = (width // 4 + 256).to(tl.float32) * 2.0**-23  # of a partial sum plus a score
    index = tl.program_id(0).to(tl.int64)
    while index < batch:
        ids = candidates + index * list_stride + slots
        rows = take_rows(ids, slots < depth, size, removed, skip, fault)
        query = queries + index * query_stride
        norm = checked_norm(query, length, fault)
        gain = tl.full([], 1, tl.float32)
        scale = gain
        if COSINE:
            if length != width:
                norm = query_norm(query, 0, width)
            gain = taming_gain(norm)
            scale = inverse_norm(norm, gain)

        alive = rows >= 0
        count = tl.sum(alive.to(tl.int32))
        sums = tl.zeros([BLOCK], tl.float32)
        errors = tl.zeros([BLOCK], tl.float32)
        tails = tl.zeros([BLOCK], tl.float32)
        scores = tl.full([BLOCK], NO_SCORE, tl.float32)
        last_stops = tl.zeros([BLOCK], tl.int32)
        threshold = tl.full([], NO_SCORE, tl.float32)
        if sketch is None:
            lengths = tl.full([BLOCK], UNIT_NORM_ABOVE, tl.float32)
            if not COSINE:
                lengths = tl.load(norms + rows, mask=alive, other=0)
            errors = lengths * (rounding * (norm * gain).to(tl.float32) + UNDERFLOW)
            unread = lengths * lengths * (1 + rounding)

        stage = 0
        start = 0
        while (stage < stages) & (count > few):
            stop = tl.load(stops + stage)
            places = pack(rows, alive, scratch)
            tail_weight = (query_norm(query, stop, width) * gain).to(tl.float32)
            tail_weight = tail_weight * (1 + rounding) + UNDERFLOW
            if sketch is not None:
                while start < stop:
                    weights, unit, error = quantise_band(
                        query, scales, gain, start, width, rounding
                    )
                    band = sketch + (start // BAND_CODES).to(tl.int64) * band_stride
                    dots, steps, tails = sweep_sketch(
                        band, scratch, places, alive, count, weights, BAND_TILE
                    )
                    sums += dots * unit * steps
                    errors += steps * error
                    start += BAND_CODES
            else:
                dots, squares = sweep_rows(
                    docs, row_stride, scratch, places, alive, count,
                    query, gain, start, stop, True, BAND_TILE // 2, 128,
                )  # fmt: skip
                sums += dots
                unread -= squares
                tails = tl.sqrt_rn(tl.maximum(unread, 0))
                start = stop
            last_stops = tl.where(alive, stop, last_stops)
            margins = errors + tails * tail_weight

            if factors is not None:
                floor = kth_best(tl.where(alive, sums, NO_SCORE), k)
                alive &= sums + tl.load(factors + stage) * margins >= floor
            else:
                # Finishing those that look set to enter the top k raises the threshold early.
                hopes = sums + LIKELY_GAIN * margins
                leading = alive & (hopes >= threshold)
                leaders = tl.sum(leading.to(tl.int32))
                if leaders > k:
                    leading &= hopes >= kth_best(tl.where(leading, hopes, NO_SCORE), k)
                    leaders = tl.sum(leading.to(tl.int32))
                if leaders > 0:
                    finished = finish(
                        docs, row_stride, scratch, rows, leading, leaders,
                        query, gain, width, TILE, CHUNK,
                    )  # fmt: skip
                    scores = tl.where(leading, finished, scores)
                    threshold = kth_best(scores, k) - UNDERFLOW
                alive &= ~leading & (sums + margins >= threshold)
            count = tl.sum(alive.to(tl.int32))
            stage += 1

        finished = finish(
            docs, row_stride, scratch, rows, alive, count, query, gain, width, TILE, CHUNK
        )
        scores = tl.where(alive, finished, scores)
        if reached is not None:
            marks = tl.where(scores > NO_SCORE, ~last_stops, last_stops)
            tl.store(reached + index * depth + slots, marks, mask=slots < depth)
        scores = tl.where(scores > NO_SCORE, scores * scale, NO_SCORE)
        write_best(scores, rows, k, best_scores + index * k, best_rows + index * k)
        index += tl.num_programs(0)
