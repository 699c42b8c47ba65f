"""`Exact` and `Cascade`: add a band, gate, and score the survivors at full width."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .best import NO_SCORE, kth_best, write_best
from .inputs import checked_norm, inverse_norm, query_norm, take_rows, taming_gain
from .sweeps import BAND_CODES, pack, sweep_rows, sweep_sketch

UNDERFLOW = tl.constexpr(1e-30)  # covers products that underflow, whose error is absolute
UNIT_NORM_ABOVE = tl.constexpr(1.0005)  # a unit row rounded to fp16 is no longer than this
LIKELY_GAIN = tl.constexpr(0.1)  # relevant rows tend to gain this share of their tail's bound
CROWD = tl.constexpr(30)  # so many times k survivors show that the threshold is too low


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
    AHEAD: tl.constexpr,
) -> tl.tensor:
    """Full-width sums, in the order of a full pass."""
    places = pack(rows, chosen, scratch)
    sums, _ = sweep_rows(
        docs, row_stride, scratch, places, chosen, count,
        query, gain, 0, width, False, TILE, CHUNK, AHEAD,
    )  # fmt: skip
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
    depth: tl.tensor,
    k: tl.tensor,
    skip: tl.tensor,
    COSINE: tl.constexpr,
    BLOCK: tl.constexpr,
    BAND_TILE: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """A program ranks one shortlist, of at most BLOCK candidates.

    Stage s reads up to stops[s], from the sketch if there is one. With `factors` the gate is the
    cascade's, and without them it is exact. Gating ends once `few` or fewer are left.
    `reached`, if given, gets each candidate's last stop, or ~stop if it was then finished.
    """
    index = tl.program_id(0).to(tl.int64)
    scratch += index * (3 * BLOCK)
    slots = tl.arange(0, BLOCK)
    ids = candidates + index * list_stride + slots
    rows = take_rows(ids, slots < depth, size, removed, skip, fault)
    query = queries + index * query_stride
    norm = checked_norm(query, length, fault, 1024)
    if length != width:
        norm = query_norm(query, 0, width, 1024)
    gain = taming_gain(norm) if COSINE else tl.full([], 1, tl.float32)
    rounding = (width // 4 + 256).to(tl.float32) * 2.0**-23  # of a partial sum plus a score

    alive = rows >= 0
    count = tl.sum(alive.to(tl.int32))
    sums = tl.zeros([BLOCK], tl.float32)
    errors = tl.zeros([BLOCK], tl.float32)
    tails = tl.zeros([BLOCK], tl.float32)
    scores = tl.full([BLOCK], NO_SCORE, tl.float32)
    last_stops = tl.zeros([BLOCK], tl.int32)
    threshold = tl.full([], NO_SCORE, tl.float32)
    query_unread = norm * norm * (1 + tl.full([], 2.0**-40, tl.float64))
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
        if factors is not None:
            factor = tl.load(factors + stage)
        places = pack(rows, alive, scratch)
        if sketch is not None:
            while start < stop:
                band = sketch + (start // BAND_CODES).to(tl.int64) * band_stride
                dots, slack, tails, query_read = sweep_sketch(
                    band, scales + start, scratch, places, alive, count,
                    query + start, gain, width - start, rounding, BAND_TILE, AHEAD,
                )  # fmt: skip
                sums += dots
                errors += slack
                query_unread -= query_read
                start += BAND_CODES
            query_tail = tl.sqrt(query_unread)
        else:
            dots, squares = sweep_rows(
                docs, row_stride, scratch, places, alive, count,
                query, gain, start, stop, True, BAND_TILE // 4, 128, AHEAD,
            )  # fmt: skip
            sums += dots
            unread -= squares
            tails = tl.sqrt_rn(tl.maximum(unread, 0))
            query_tail = query_norm(query, stop, width, 1024)
            start = stop
        last_stops = tl.where(alive, stop, last_stops)
        margins = errors + tails * ((query_tail * gain).to(tl.float32) * (1 + rounding) + UNDERFLOW)

        if factors is not None:
            alive &= sums + factor * margins >= kth_best(tl.where(alive, sums, NO_SCORE), k)
        else:
            alive &= sums + margins >= threshold
        count = tl.sum(alive.to(tl.int32))
        if factors is None:  # noqa: SIM102 (decided as it compiles)
            if (threshold == NO_SCORE) | (count > CROWD * k):
                # Finishing those that look set to enter the top k raises the threshold early.
                hopes = tl.where(alive, sums + LIKELY_GAIN * margins, NO_SCORE)
                floor = tl.maximum(threshold, kth_best(hopes, k + k // 2 + 1))
                leading = alive & (hopes >= floor)
                finished = finish(
                    docs, row_stride, scratch, rows, leading, tl.sum(leading.to(tl.int32)),
                    query, gain, width, TILE, CHUNK, AHEAD,
                )  # fmt: skip
                scores = tl.where(leading, finished, scores)
                threshold = kth_best(scores, k) - UNDERFLOW
                alive &= ~leading & (sums + margins >= threshold)
                count = tl.sum(alive.to(tl.int32))
        stage += 1

    finished = finish(
        docs, row_stride, scratch, rows, alive, count, query, gain, width, TILE, CHUNK, AHEAD
    )
    scores = tl.where(alive, finished, scores)
    if reached is not None:
        marks = tl.where(scores > NO_SCORE, ~last_stops, last_stops)
        tl.store(reached + index * depth + slots, marks, mask=slots < depth)
    if COSINE:
        scores = tl.where(scores > NO_SCORE, scores * inverse_norm(norm, gain), NO_SCORE)
    write_best(scores, rows, k, best_scores + index * k, best_rows + index * k)
