"""A search's pass over every row: an upper bound on each score, from the tensor cores.

The rows searched are `count` slots from `first` on, of `allowed` if that is given. They form groups
of GROUP, and only a group's two highest bounds are written, to arrays of (groups, batch): `keys`,
whose low bits say which member has the highest, and `seconds`. Neither includes the query's offset.
A program takes QUERY_TILE queries, and ROW_TILE rows at a time. Slots past the end repeat the last.

Loops have fixed lengths, so that the compiler overlaps each load with the work before it.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .estimates import RESIDUAL_SHARE
from .inputs import LARGEST_SCORE, LEAST_SQUARES, MOST_SQUARES, is_live, rows_at
from .sweeps import BAND_BYTES, BAND_CODES, split_trailers
from .weights import ERRORS, TAIL_WEIGHTS, UNITS

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def write_groups(
    bounds: tl.tensor,
    keys: tl.tensor,
    seconds: tl.tensor,
    asked: tl.tensor,
    batch: tl.tensor,
    slot: tl.tensor,
    count: tl.tensor,
    GROUP: tl.constexpr,
) -> None:
    """`bounds` are finite, for the queries `asked` and the slots from `slot` on."""
    GROUPS: tl.constexpr = bounds.shape[1] // GROUP
    members = tl.arange(0, bounds.shape[1]) % GROUP
    marked = (bounds.to(tl.int32, bitcast=True) & -GROUP) | members[None, :]
    marked = tl.reshape(marked.to(tl.float32, bitcast=True), [bounds.shape[0], GROUPS, GROUP])
    best = tl.max(marked, 2)
    # As integers, the negative gap nearest to zero is the least, and the best's own 0 the greatest.
    gaps = tl.min((marked - best[:, :, None]).to(tl.int32, bitcast=True), 2)
    second = best + tl.maximum(gaps.to(tl.float32, bitcast=True), -LARGEST_SCORE)
    groups = slot // GROUP + tl.arange(0, GROUPS)
    places = groups[None, :] * batch + asked[:, None]
    inside = (asked < batch)[:, None] & (groups * GROUP < count)[None, :]
    tl.store(keys + places, best, mask=inside)
    tl.store(seconds + places, second, mask=inside)


@triton.jit
def load_query_band(
    codes: tl.tensor,
    terms: tl.tensor,
    asked: tl.tensor,
    batch: tl.tensor,
    band: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    heads = tl.multiple_of(codes + (band * batch + asked) * BAND_BYTES, 16)
    terms += 2 * band * batch + asked
    query_codes = tl.load(heads[:, None] + tl.arange(0, BAND_BYTES)[None, :])
    return query_codes, tl.load(terms + UNITS * batch), tl.load(terms + ERRORS * batch)


@triton.jit
def add_band(
    bounds: tl.tensor,
    band: tl.tensor,
    rows: tl.tensor,
    query_codes: tl.tensor,
    units: tl.tensor,
    errors: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the rows' tails too. The query's codes are zero where a row has its trailer."""
    heads = tl.multiple_of(band + rows.to(tl.int64) * BAND_BYTES, 16)
    steps, tails = split_trailers(tl.load((heads + BAND_CODES).to(tl.pointer_type(tl.int32))))
    dots = tl.dot(query_codes, tl.load(heads[None, :] + tl.arange(0, BAND_BYTES)[:, None]))
    return bounds + (dots.to(tl.float32) * units[:, None] + errors[:, None]) * steps[None, :], tails


@triton.jit
def scan_bands_kernel(
    bands: tl.tensor,
    norms: tl.tensor,
    removed: tl.tensor,
    allowed: tl.tensor,
    codes: tl.tensor,
    terms: tl.tensor,
    keys: tl.tensor,
    seconds: tl.tensor,
    band_stride: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    batch: tl.tensor,
    METRIC: tl.constexpr,
    ROUNDING: tl.constexpr,
    BANDS: tl.constexpr,
    GROUP: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    ROW_TILE: tl.constexpr,
    TILES: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Reads the first BANDS bands. With TILES above 1, it keeps its queries for so many tiles."""
    query_tiles = tl.cdiv(batch, QUERY_TILE)  # these vary fastest, to share the rows in L2
    asked = tl.program_id(0) % query_tiles * QUERY_TILE + tl.arange(0, QUERY_TILE)
    real = tl.minimum(asked, batch - 1)
    start = tl.program_id(0) // query_tiles * (TILES * ROW_TILE)
    tail_weights = tl.load(terms + TAIL_WEIGHTS * batch + real)
    kept = ()  # type: tuple[tl.tensor, ...]
    if TILES > 1:
        for band in tl.static_range(BANDS):
            kept += (load_query_band(codes, terms, real, batch, band),)

    for tile in tl.range(TILES, num_stages=STAGES):
        slots = start + tile * ROW_TILE + tl.arange(0, ROW_TILE)
        rows = rows_at(allowed, first, tl.minimum(slots, count - 1))
        biases = tl.zeros([ROW_TILE], tl.float32)
        if METRIC == "l2":
            lengths = tl.load(norms + rows)
            biases = lengths * lengths * (2 * ROUNDING - 1)
        if removed is not None:
            biases = tl.where(is_live(rows, slots < count, removed), biases, -LARGEST_SCORE)
        bounds = tl.broadcast_to(biases[None, :], [QUERY_TILE, ROW_TILE])
        tails = tl.zeros([ROW_TILE], tl.float32)
        if TILES > 1:
            for band in tl.static_range(BANDS):
                query_codes, units, errors = kept[band]
                bounds, tails = add_band(
                    bounds, bands + band * band_stride, rows, query_codes, units, errors
                )
        else:
            for at in tl.range(BANDS, num_stages=STAGES):
                query_codes, units, errors = load_query_band(codes, terms, real, batch, at)
                bounds, tails = add_band(
                    bounds, bands + at * band_stride, rows, query_codes, units, errors
                )
        bounds += tail_weights[:, None] * tails[None, :]
        write_groups(bounds, keys, seconds, asked, batch, start + tile * ROW_TILE, count, GROUP)


@triton.jit
def scan_rows_kernel(
    docs: tl.tensor,
    removed: tl.tensor,
    allowed: tl.tensor,
    vectors: tl.tensor,
    terms: tl.tensor,
    keys: tl.tensor,
    seconds: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    batch: tl.tensor,
    METRIC: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    ROUNDING: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    VECTOR: tl.constexpr,
    GROUP: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    ROW_TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Reads the first WIDTH values of the rows themselves, and measures their norms as it goes.

    A row whose bound cannot be trusted gets the largest, so that it is scored, or refused, in full.
    """
    query_tiles = tl.cdiv(batch, QUERY_TILE)
    asked = tl.program_id(0) % query_tiles * QUERY_TILE + tl.arange(0, QUERY_TILE)
    real = tl.minimum(asked, batch - 1)
    start = tl.program_id(0) // query_tiles * ROW_TILE
    slots = start + tl.arange(0, ROW_TILE)
    rows = rows_at(allowed, first, tl.minimum(slots, count - 1))
    heads = docs + rows.to(tl.int64) * row_stride
    if VECTOR > 1:
        heads = tl.multiple_of(heads, 16)
    query_heads = tl.multiple_of(vectors + real * PADDED, 16)
    dots = tl.zeros([QUERY_TILE, ROW_TILE], tl.float32)
    squares = tl.zeros([STEP, ROW_TILE], tl.float32)
    for at in range(0, WIDTH, STEP):
        columns = at + tl.arange(0, STEP)
        offsets = columns if VECTOR > 1 else columns.to(tl.int64) * column_stride
        readable = columns < (WIDTH + VECTOR - 1) // VECTOR * VECTOR
        values = tl.load(heads[None, :] + offsets[:, None], mask=readable[:, None], other=0)
        weights = tl.load(query_heads[:, None] + columns[None, :])
        if INTERPRETED:  # which cannot multiply bfloat16
            weights = weights.to(tl.float32)
        dots = tl.dot(weights, values.to(weights.dtype), dots, input_precision="tf32")
        if not INTERPRETED:
            # Using the product makes the loop wait for it. Otherwise Triton, seeing that `values`
            # has a second use, refills their buffer while Hopper's tensor cores may be reading it.
            dots = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=f,f", [dots], tl.float32, True, 1)
        wide = values.to(tl.float32)
        if WIDTH % VECTOR:
            wide = tl.where((columns < WIDTH)[:, None], wide, 0)
        if UNIT_ROWS and docs.dtype.element_ty != tl.float16:  # keep tiny rows apart from zero ones
            squares += tl.where(wide == 0, 0, wide * wide + 1e-37)
        else:
            squares += wide * wide

    totals = tl.sum(squares, 0)
    trusted = totals < MOST_SQUARES
    units = tl.load(terms + UNITS * batch + real)[:, None]
    errors = tl.load(terms + ERRORS * batch + real)[:, None]
    if UNIT_ROWS:
        trusted &= (totals > LEAST_SQUARES) | (totals == 0)
        bounds = dots * units * tl.rsqrt(tl.maximum(totals, LEAST_SQUARES))[None, :] + errors
    else:
        bounds = dots * units + errors * tl.sqrt(totals + LEAST_SQUARES)[None, :]
    if METRIC == "l2":  # a store's residuals can shorten a row
        bounds += (totals * (2 * ROUNDING + 3 * RESIDUAL_SHARE - 1))[None, :]
    bounds = tl.where(trusted[None, :] & (tl.abs(bounds) < LARGEST_SCORE), bounds, LARGEST_SCORE)
    bounds = tl.where(is_live(rows, slots < count, removed)[None, :], bounds, -LARGEST_SCORE)
    write_groups(bounds, keys, seconds, asked, batch, start, count, GROUP)
