"""Gathers rows, multiplies and sums in one step, so that the rows are never materialised.

In all the kernels, run-time loops use `while`: Triton 3.6's interpreter fails on such a `range`.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core

from .best import NO_SCORE
from .inputs import (
    LARGEST_SCORE,
    LEAST_SQUARES,
    MOST_SQUARES,
    checked_norm,
    gain_to_unit,
    inverse_norm,
    query_norm,
    record,
    take_rows,
)

RESIDUAL_SHIFT = tl.constexpr(_core.RESIDUAL_SHIFT)


@triton.jit
def dot_rows(
    docs: tl.tensor,
    residuals: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    METRIC: tl.constexpr,
    REFINED: tl.constexpr,
    CHUNK: tl.constexpr,
    VECTOR: tl.constexpr,
    SUM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each row's inner product with gain * query over [start, stop), and its squares there.

    Under "l2" it is minus the squared distance from the query. The first REFINED values of each
    row, a multiple of VECTOR, are extended by their `residuals`.
    With VECTOR above 1, rows are dense, start on 16 bytes and are readable in whole vectors.
    The order of the sums depends on CHUNK and VECTOR alone.
    """
    heads = docs + rows.to(tl.int64) * row_stride
    if VECTOR > 1:
        heads = tl.multiple_of(heads, 16)
    sums = tl.zeros(rows.shape, SUM)
    squares = tl.zeros(rows.shape, SUM)
    end = (stop + VECTOR - 1) // VECTOR * VECTOR
    at = start // VECTOR * VECTOR + tl.zeros([], tl.int32)
    while at < stop:
        columns = at // VECTOR * VECTOR + tl.arange(0, CHUNK)
        inside = (columns >= start) & (columns < stop)
        offsets = columns if VECTOR > 1 else columns.to(tl.int64) * column_stride
        values = tl.load(
            heads[:, None] + offsets[None, :],
            mask=(rows >= 0)[:, None] & (columns < end)[None, :],
            other=0,
            eviction_policy="evict_first",
        )
        if REFINED > 0:
            extra = tl.load(
                tl.multiple_of(residuals + rows.to(tl.int64) * REFINED, VECTOR)[:, None] + offsets,
                mask=(rows >= 0)[:, None] & (columns < REFINED)[None, :],
                other=0,
                eviction_policy="evict_first",
            )
            bits = values.to(tl.float32).to(tl.int32, bitcast=True)
            values = (bits + (extra.to(tl.int32) << RESIDUAL_SHIFT)).to(tl.float32, bitcast=True)
        values = tl.where(inside[None, :], values.to(SUM), 0)
        weights = tl.load(query + columns, mask=inside, other=0).to(tl.float32)
        if METRIC == "l2":
            gaps = values - weights.to(SUM)[None, :]
            sums -= tl.sum(gaps * gaps, 1)
        else:
            sums += tl.sum(values * (weights * gain).to(SUM)[None, :], 1)
        squares += tl.sum(values * values, 1)
        at += CHUNK
    return sums, squares


@triton.jit
def cosines(sums: tl.tensor, squares: tl.tensor) -> tl.tensor:
    """Divide by the rows' norms; a zero row scores 0."""
    return tl.div_rn(sums, tl.sqrt_rn(tl.where(squares == 0, 1, squares)))


@triton.jit
def row_scores(
    docs: tl.tensor,
    residuals: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    scale: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    fault: tl.tensor,
    METRIC: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    REFINED: tl.constexpr,
    CHUNK: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tensor:
    """`dot_rows` times `scale`, and over the rows' norms if UNIT_ROWS. Padding gets NO_SCORE."""
    sums, squares = dot_rows(
        docs, residuals, row_stride, column_stride, rows, query, gain, start, stop,
        METRIC, REFINED, CHUNK, VECTOR, tl.float32,
    )  # fmt: skip
    sums *= scale
    if UNIT_ROWS:
        sums = cosines(sums, squares)
    if UNIT_ROWS and docs.dtype.element_ty != tl.float16:
        # Only wider types have values whose squares leave float32.
        again = tl.where((squares > LEAST_SQUARES) & (squares < MOST_SQUARES), -1, rows)
        if tl.max(again) >= 0:
            wide, norms = dot_rows(
                docs, None, row_stride, column_stride, again, query, gain, start, stop,
                METRIC, 0, 32, 1, tl.float64,
            )  # fmt: skip
            wide *= scale.to(tl.float64) / tl.sqrt(tl.where(norms == 0, 1, norms))
            sums = tl.where(again >= 0, wide.to(tl.float32), sums)
    finite = tl.abs(sums) < LARGEST_SCORE
    record(fault, (rows >= 0) & ~finite)
    return tl.where((rows >= 0) & finite, sums, NO_SCORE)


@triton.jit
def band_kernel(
    docs: tl.tensor,
    residuals: tl.tensor,
    removed: tl.tensor,
    queries: tl.tensor,
    candidates: tl.tensor,
    stops: tl.tensor,
    scores: tl.tensor,
    fault: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    query_stride: tl.tensor,
    list_stride: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    depth: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    skip: tl.tensor,
    METRIC: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    REFINED: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Scores every candidate over [start, stop), or up to its query's entry in `stops`.

    A program takes TILE candidates of one query.
    """
    tiles = (depth - 1) // TILE + 1
    index = (tl.program_id(0) // tiles).to(tl.int64)
    first = tl.program_id(0) % tiles * TILE
    slots = first + tl.arange(0, TILE)
    ids = candidates + index * list_stride + slots
    rows = take_rows(ids, slots < depth, size, removed, skip, fault)
    query = queries + index * query_stride
    if stops is not None:
        stop = tl.load(stops + index)
    gain = tl.full([], 1, tl.float32)
    scale = gain
    if METRIC == "cosine":
        norm = query_norm(query, start, stop, CHUNK)
        gain = gain_to_unit(norm)
        scale = inverse_norm(norm, gain)
    sums = row_scores(
        docs, residuals, row_stride, column_stride, rows, query, gain, scale, start, stop, fault,
        METRIC, UNIT_ROWS, REFINED, CHUNK, VECTOR,
    )  # fmt: skip
    tl.store(scores + index * depth + slots, sums, mask=slots < depth)
    if first == 0:
        checked_norm(query, length, fault, METRIC, 512)
