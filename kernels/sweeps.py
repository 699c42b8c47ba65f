"""Reads a band for the chosen candidates of one shortlist.

A program holds its shortlist's state in registers, one place for each candidate. To read only some
rows, it packs them into its own scratch space, of 3 x BLOCK words: the rows, then two results each.
"""

import triton
import triton.language as tl

from adawidth_fast import _core

from .band import dot_rows

BAND_CODES = tl.constexpr(_core.BAND_CODES)
BAND_BYTES = tl.constexpr(_core.BAND_BYTES)


@triton.jit
def pack(rows: tl.tensor, chosen: tl.tensor, scratch: tl.tensor) -> tl.tensor:
    """Lists the chosen rows in scratch, and returns where each went."""
    places = tl.cumsum(chosen.to(tl.int32), 0) - 1
    tl.store(scratch + places, rows, mask=chosen)
    return places


@triton.jit
def unpack(results: tl.tensor, places: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.load(results + places, mask=chosen, other=0).to(tl.float32, bitcast=True)


@triton.jit
def sweep_rows(
    docs: tl.tensor,
    row_stride: tl.tensor,
    scratch: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    SQUARES: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The packed rows' sums over [start, stop), and their squares if asked; 0 for the others."""
    BLOCK: tl.constexpr = places.shape[0]
    tl.debug_barrier()
    first = 0
    while first < count:
        slots = first + tl.arange(0, TILE)
        listed = slots < count
        rows = tl.load(scratch + slots, mask=listed, other=-1)
        sums, squares = dot_rows(
            docs, row_stride, 1, rows, query, gain, start, stop, CHUNK, 8, tl.float32
        )
        tl.store(scratch + BLOCK + slots, sums.to(tl.int32, bitcast=True), mask=listed)
        if SQUARES:
            tl.store(scratch + 2 * BLOCK + slots, squares.to(tl.int32, bitcast=True), mask=listed)
        first += TILE
    tl.debug_barrier()
    all_sums = unpack(scratch + BLOCK, places, chosen)
    return all_sums, unpack(scratch + 2 * BLOCK, places, chosen) if SQUARES else all_sums * 0


@triton.jit
def quantise_band(
    query: tl.tensor,
    scales: tl.tensor,
    gain: tl.tensor,
    start: tl.tensor,
    width: tl.tensor,
    rounding: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A band of the query as 16-bit codes, the value of a code of 1, and the error per row step."""
    lanes = tl.arange(0, BAND_BYTES)
    coded = (lanes < BAND_CODES) & (start + lanes < width)
    weights = tl.load(query + start + lanes, mask=coded, other=0).to(tl.float32) * gain
    weights *= tl.load(scales + start + lanes, mask=coded, other=0)
    unit = tl.maximum(tl.max(tl.abs(weights)), 1e-30) / 32760
    codes = tl.floor(weights / unit + 0.5).to(tl.int32)
    # Each of the row's codes is at most 127 and off by half a step; each of ours by half a unit.
    error = tl.sum(tl.abs(weights)) * (0.501 + 128 * rounding) + unit * (0.52 * 127 * BAND_CODES)
    return codes, unit, error


@triton.jit
def sweep_sketch(
    band: tl.tensor,
    scratch: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For one band of the packed rows: the sums of the codes, the steps, and the tails' norms."""
    BLOCK: tl.constexpr = places.shape[0]
    tl.debug_barrier()
    first = 0
    while first < count:
        slots = first + tl.arange(0, TILE)
        listed = slots < count
        rows = tl.load(scratch + slots, mask=listed, other=0)
        heads = tl.multiple_of(band + rows.to(tl.int64) * BAND_BYTES, 16)
        codes = tl.load(
            heads[:, None] + tl.arange(0, BAND_BYTES)[None, :],
            mask=listed[:, None],
            eviction_policy="evict_first",
        )
        trailers = tl.load((heads + BAND_CODES).to(tl.pointer_type(tl.int32)), mask=listed)
        sums = tl.sum(codes.to(tl.int32) * weights[None, :], 1)
        tl.store(scratch + BLOCK + slots, sums, mask=listed)
        tl.store(scratch + 2 * BLOCK + slots, trailers, mask=listed)
        first += TILE
    tl.debug_barrier()
    sums = tl.load(scratch + BLOCK + places, mask=chosen, other=0)
    trailers = tl.load(scratch + 2 * BLOCK + places, mask=chosen, other=0)  # two bfloat16
    steps = (trailers << 16).to(tl.float32, bitcast=True)
    tails = (trailers & -65536).to(tl.float32, bitcast=True)
    return sums.to(tl.float32), steps, tails
