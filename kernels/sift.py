"""Gates rows against a floor that is known beforehand, so that programs can share a long list."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .band import row_scores
from .best import NO_SCORE
from .estimates import first_estimates, gain_and_scale, next_estimates, within_margin
from .inputs import scored_norm, take_rows
from .survivors import FINALISTS, TALLIES, queued_rows
from .sweeps import UNDERFLOW, pack, prefetch, unpack


@triton.jit
def sift_kernel(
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
    floors: tl.tensor,
    scratch: tl.tensor,
    values: tl.tensor,
    partial_sums: tl.tensor,
    reached: tl.tensor,
    queue: tl.tensor,
    tallies: tl.tensor,
    allowed: tl.tensor,
    finalists: tl.tensor,
    fault: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    band_stride: tl.tensor,
    query_stride: tl.tensor,
    list_stride: tl.tensor,
    floor_stride: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    stages: tl.tensor,
    batch: tl.tensor,
    depth: tl.tensor,
    skip: tl.tensor,
    first_slot: tl.tensor,
    slot_count: tl.tensor,
    group: tl.tensor,
    most_turns: tl.tensor,
    METRIC: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    REFINED: tl.constexpr,
    ROUNDING: tl.constexpr,
    ROWS_ON_HOST: tl.constexpr,
    BLOCK: tl.constexpr,
    BAND_TILE: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
    VECTOR: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Programs take turns at the shortlists' segments, of BLOCK candidates each.

    Stage s reads up to stops[s], and drops those who cannot reach their query's floor, which is the
    last of its `floor_stride` entries in `floors`. The others' `values` are their scores.
    With `factors` nothing is scored: a value is what the last stage's gate compares.
    `reached` is as in `gated_kernel`.

    With a `queue`, the candidates are a search's lists (see `survivors`). The rows that reach the
    floor are appended to `finalists`, with their `values`. If they are more than `depth`, or the
    queue is longer than `most_turns`, the result is incomplete and fault[1] is set.
    """
    ROWS_AHEAD: tl.constexpr = 0 if ROWS_ON_HOST else AHEAD
    scratch += tl.program_id(0).to(tl.int64) * (3 * BLOCK)
    segments = (depth - 1) // BLOCK + 1
    turns = batch * segments
    if queue is not None:
        turns = tl.load(tallies)
        tl.store(fault + 1, 1, mask=(turns > most_turns) & (tl.program_id(0) == 0))
        turns = tl.where(turns > most_turns, 0, turns)
    turn = tl.program_id(0)
    while turn < turns:
        if queue is not None:
            index, rows = queued_rows(
                tl.load(queue + turn), candidates, tallies, allowed, removed,
                first_slot, slot_count, group, batch, BLOCK,
            )  # fmt: skip
        else:
            index = (turn // segments).to(tl.int64)
            slots = turn % segments * BLOCK + tl.arange(0, BLOCK)
            ids = candidates + index * list_stride + slots
            rows = take_rows(ids, slots < depth, size, removed, skip, fault)
        query = queries + index * query_stride
        norm = scored_norm(query, length, width, fault, METRIC)
        gain, scale = gain_and_scale(norm, METRIC)
        floor = tl.full([], NO_SCORE, tl.float32)
        if floors is not None:
            floor = tl.load(floors + (index + 1) * floor_stride - 1)

        alive = rows >= 0
        count = tl.sum(alive.to(tl.int32))
        found = tl.zeros([BLOCK], tl.float32)
        last_stops = tl.zeros([BLOCK], tl.int32)
        if stops is not None:
            sums, errors, unread, query_unread = first_estimates(
                norms, bands, rows, norm, gain, METRIC, ROUNDING
            )
            stage = 0
            start = tl.zeros([], tl.int32)
            while (stage < stages) & (count > 0):
                stop = tl.load(stops + stage)
                sums, errors, unread, query_unread, margins = next_estimates(
                    docs, bands, centre, scales, row_stride, band_stride, width, scratch, rows,
                    alive, count, query, gain, start, stop, sums, errors, unread, query_unread,
                    ROUNDING, BAND_TILE, ROWS_AHEAD if bands is None else AHEAD,
                )  # fmt: skip
                last_stops = tl.where(alive, stop, last_stops)
                if factors is not None:
                    found = within_margin(sums, errors, margins, tl.load(factors + stage))
                    alive &= found >= floor
                else:
                    alive &= (sums + margins + UNDERFLOW) * scale >= floor
                count = tl.sum(alive.to(tl.int32))
                start = stop
                stage += 1

        if factors is None:
            places = pack(rows, alive, scratch)
            tl.debug_barrier()
            first = 0
            fetched = tl.zeros([], tl.int32)
            while first < count:
                packed = first + tl.arange(0, TILE)
                listed = tl.load(scratch + packed, mask=packed < count, other=-1)
                first += TILE
                if norms is not None:  # a store, whose rows are dense halves
                    fetched = prefetch(
                        docs, 2 * row_stride, 2 * width, scratch, fetched, first, count, ROWS_AHEAD
                    )
                scores = row_scores(
                    docs, residuals, row_stride, column_stride, listed, query, gain, scale,
                    0, width, fault, METRIC, UNIT_ROWS, REFINED, CHUNK, VECTOR,
                )  # fmt: skip
                bits = scores.to(tl.int32, bitcast=True)
                tl.store(scratch + BLOCK + packed, bits, mask=packed < count)
            tl.debug_barrier()
            found = unpack(scratch + BLOCK, places, alive)
            last_stops = tl.where(alive, ~last_stops, last_stops)

        if queue is not None:
            # A floor is a score from another kernel, so its last bits are not relied on.
            alive &= (found > NO_SCORE) & (found >= floor - tl.abs(floor) * ROUNDING)
            count = tl.sum(alive.to(tl.int32))
            taken = tl.atomic_add(tallies + FINALISTS + TALLIES * index, count, sem="relaxed")
            tl.store(fault + 1, 1, mask=taken + count > depth)
            slots = tl.where(alive, taken + tl.cumsum(alive.to(tl.int32), 0) - 1, depth)
            tl.store(finalists + index * depth + slots, rows, mask=slots < depth)
        outputs = index * depth + slots
        tl.store(values + outputs, tl.where(alive, found, NO_SCORE), mask=slots < depth)
        if partial_sums is not None:
            tl.store(partial_sums + outputs, tl.where(alive, sums, NO_SCORE), mask=slots < depth)
        if reached is not None:
            tl.store(reached + outputs, last_stops, mask=slots < depth)
        turn += tl.num_programs(0)
