"""Reads a band for the chosen candidates of one shortlist.

A program holds its shortlist's state in registers, one place for each candidate. To read only some
rows, it packs them into its own scratch space, of 3 x BLOCK words: the rows, then two results each.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core
from adawidth_fast.sketch import bands as layout

from .band import dot_rows

BAND_CODES = tl.constexpr(layout.BAND_CODES)
BAND_BYTES = tl.constexpr(layout.BAND_BYTES)
LARGEST_CODE = tl.constexpr(layout.LARGEST_CODE)
CODE_ERROR = tl.constexpr(layout.CODE_ERROR)
UNDERFLOW = tl.constexpr(_core.UNDERFLOW)
LINE = tl.constexpr(128)  # the bytes that one prefetch brings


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
def prefetch(
    base: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    scratch: tl.tensor,
    fetched: tl.tensor,
    needed: tl.tensor,
    count: tl.tensor,
    AHEAD: tl.constexpr,
) -> tl.tensor:
    """Pull `size` bytes of each packed row into L2, from `fetched` to AHEAD bytes past `needed`.

    Registers hold too few rows to hide the memory's latency. Returns the new `fetched`.
    """
    if AHEAD > 0:
        lines = (size + LINE - 1) // LINE
        at = fetched * lines
        fetched = tl.minimum(count, needed + AHEAD // size)
        while at < fetched * lines:
            pieces = tl.minimum(at + tl.arange(0, 128), fetched * lines - 1)
            rows = tl.load(scratch + pieces // lines).to(tl.int64)
            addresses = base.to(tl.int64) + rows * stride + pieces % lines * LINE
            tl.inline_asm_elementwise(
                "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [addresses], tl.int32, False, 1
            )
            at += 128
    return fetched


@triton.jit
def sweep_rows(
    docs: tl.tensor,
    residuals: tl.tensor,
    row_stride: tl.tensor,
    scratch: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    METRIC: tl.constexpr,
    SQUARES: tl.constexpr,
    REFINED: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
    AHEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The packed rows' sums over [start, stop), and their squares if asked; 0 for the others."""
    BLOCK: tl.constexpr = places.shape[0]
    tl.debug_barrier()
    first = 0
    fetched = tl.zeros([], tl.int32)
    while first < count:
        slots = first + tl.arange(0, TILE)
        listed = slots < count
        rows = tl.load(scratch + slots, mask=listed, other=-1)
        fetched = prefetch(
            docs + start, 2 * row_stride, 2 * (stop - start),
            scratch, fetched, first + TILE, count, AHEAD,
        )  # fmt: skip
        sums, squares = dot_rows(
            docs, residuals, row_stride, 1, rows, query, gain, start, stop,
            METRIC, REFINED, CHUNK, 8, tl.float32,
        )  # fmt: skip
        tl.store(scratch + BLOCK + slots, sums.to(tl.int32, bitcast=True), mask=listed)
        if SQUARES:
            tl.store(scratch + 2 * BLOCK + slots, squares.to(tl.int32, bitcast=True), mask=listed)
        first += TILE
    tl.debug_barrier()
    all_sums = unpack(scratch + BLOCK, places, chosen)
    return all_sums, unpack(scratch + 2 * BLOCK, places, chosen) if SQUARES else all_sums * 0


@triton.jit
def band_weights(
    query: tl.tensor, centre: tl.tensor, scales: tl.tensor, gain: tl.tensor, ROUNDING: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A query in the band where these arrays start.

    Over the band, gain * query . row is offset + step * (weights . codes), give or take
    offset_error + step * step_error. Returns the weights, those three, and the query's squares.
    """
    lanes = tl.arange(0, BAND_BYTES)
    coded = lanes < BAND_CODES
    values = tl.load(query + lanes, mask=coded, other=0).to(tl.float32)
    weights = values * gain * tl.load(scales + lanes, mask=coded, other=0)
    offsets = values * gain * tl.load(centre + lanes, mask=coded, other=0)
    step_error = tl.sum(tl.abs(weights)) * (CODE_ERROR + (LARGEST_CODE + 1) * ROUNDING)
    squares = tl.sum(values.to(tl.float64) * values.to(tl.float64))
    return weights, tl.sum(offsets), tl.sum(tl.abs(offsets)) * ROUNDING, step_error, squares


@triton.jit
def split_trailers(trailers: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The steps and the tails, from the last four bytes of bands."""
    steps = (trailers << 16).to(tl.float32, bitcast=True)
    return steps, (trailers & -65536).to(tl.float32, bitcast=True)


@triton.jit
def sweep_band(
    band: tl.tensor,
    centre: tl.tensor,
    scales: tl.tensor,
    scratch: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    ROUNDING: tl.constexpr,
    TILE: tl.constexpr,
    AHEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """One band, at whose first coordinate `query`, `centre` and `scales` start.

    Returns the packed rows' sums, bounds on their errors and their tails' norms, then the query's
    squares in this band.
    """
    BLOCK: tl.constexpr = places.shape[0]
    lanes = tl.arange(0, BAND_BYTES)
    tl.debug_barrier()
    fetched = tl.zeros([], tl.int32)
    fetched = prefetch(band, BAND_BYTES, BAND_BYTES, scratch, fetched, TILE, count, AHEAD)

    weights, offset, offset_error, error, squares = band_weights(
        query, centre, scales, gain, ROUNDING
    )
    unit = tl.maximum(tl.max(tl.abs(weights)), UNDERFLOW) / 32760
    error += unit * (0.52 * LARGEST_CODE * BAND_CODES)  # each of our codes is off by half a unit
    query_codes = tl.floor(weights / unit + 0.5).to(tl.int32)

    first = 0
    while first < count:
        slots = first + tl.arange(0, TILE)
        listed = slots < count
        rows = tl.load(scratch + slots, mask=listed, other=0)
        heads = tl.multiple_of(band + rows.to(tl.int64) * BAND_BYTES, 16)
        codes = tl.load(
            heads[:, None] + lanes[None, :], mask=listed[:, None], eviction_policy="evict_first"
        )
        trailers = tl.load(
            (heads + BAND_CODES).to(tl.pointer_type(tl.int32)),
            mask=listed,
            eviction_policy="evict_first",
        )
        first += TILE
        fetched = prefetch(
            band, BAND_BYTES, BAND_BYTES, scratch, fetched, first + TILE, count, AHEAD
        )
        sums = tl.sum(codes.to(tl.int32) * query_codes[None, :], 1)
        tl.store(scratch + BLOCK + slots, sums, mask=listed)
        tl.store(scratch + 2 * BLOCK + slots, trailers, mask=listed)
    tl.debug_barrier()
    sums = tl.load(scratch + BLOCK + places, mask=chosen, other=0)
    steps, tails = split_trailers(tl.load(scratch + 2 * BLOCK + places, mask=chosen, other=0))
    return sums.to(tl.float32) * unit * steps + offset, error * steps + offset_error, tails, squares
