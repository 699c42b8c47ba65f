"""Rounds queries for the tensor cores, and works out the terms of their bounds.

`terms` has a column for each query. Its rows are named below, and each later band has two more.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast.sketch import bands as layout

from .estimates import NOISE_SHARE, gain_and_scale
from .inputs import gain_to_unit, inverse_norm, query_norm, scored_norm
from .sweeps import BAND_BYTES, BAND_CODES, LARGEST_CODE, UNDERFLOW, band_weights

OFFSETS = tl.constexpr(0)  # added to every bound
TAIL_WEIGHTS = tl.constexpr(1)  # times a row's tail
UNITS = tl.constexpr(2)  # times a product, and the row's step if it has one
ERRORS = tl.constexpr(3)  # times a row's step, or else its norm

CODES_NORM = tl.constexpr(layout.CODES_NORM)


@triton.jit
def first_offset(norm: tl.tensor, METRIC: tl.constexpr, ROUNDING: tl.constexpr) -> tl.tensor:
    offset = tl.zeros([], tl.float32)
    if METRIC == "l2":
        offset = (norm * norm).to(tl.float32) * (2 * ROUNDING - 1)
    return offset


@triton.jit
def weigh_bands_kernel(
    centre: tl.tensor,
    scales: tl.tensor,
    factors: tl.tensor,
    queries: tl.tensor,
    codes: tl.tensor,
    terms: tl.tensor,
    fault: tl.tensor,
    query_stride: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    bands: tl.tensor,
    METRIC: tl.constexpr,
    ROUNDING: tl.constexpr,
) -> None:
    """A program writes one query's int8 `codes`, which are (bands, batch, BAND_BYTES).

    The bounds are on scores, or with `factors`, on what a gate with the first of them compares.
    """
    index, batch = tl.program_id(0), tl.num_programs(0)
    query = queries + index.to(tl.int64) * query_stride
    norm = scored_norm(query, length, width, fault, METRIC)
    gain, scale = gain_and_scale(norm, METRIC)
    factor = tl.full([], 1, tl.float32)
    if factors is not None:
        factor, scale = tl.load(factors), factor
    offset = first_offset(norm, METRIC, ROUNDING)
    band = 0
    while band < bands:
        start = band * BAND_CODES
        weights, centred, offset_error, step_error, _ = band_weights(
            query + start, centre + start, scales + start, gain, ROUNDING
        )
        unit = tl.maximum(tl.max(tl.abs(weights)), UNDERFLOW) / LARGEST_CODE
        rounded = tl.floor(weights / unit + 0.5)
        misses = weights / unit - rounded
        error = (tl.sqrt(tl.sum(misses * misses)) + 0.001) * CODES_NORM * unit
        error += step_error * tl.maximum(factor, NOISE_SHARE)
        offset += centred + offset_error
        places = (band * batch + index) * BAND_BYTES + tl.arange(0, BAND_BYTES)
        tl.store(codes + places, rounded.to(tl.int8))
        tl.store(terms + (UNITS + 2 * band) * batch + index, unit * scale)
        tl.store(terms + (ERRORS + 2 * band) * batch + index, error * scale)
        band += 1
    tail = (query_norm(query, bands * BAND_CODES, width, 1024) * gain).to(tl.float32)
    tail_weight = (tail * (1 + ROUNDING) + UNDERFLOW) * factor
    tl.store(terms + TAIL_WEIGHTS * batch + index, tail_weight * scale)
    tl.store(terms + OFFSETS * batch + index, offset * scale + UNDERFLOW)


@triton.jit
def weigh_rows_kernel(
    queries: tl.tensor,
    vectors: tl.tensor,
    terms: tl.tensor,
    fault: tl.tensor,
    query_stride: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    padded: tl.tensor,
    METRIC: tl.constexpr,
    ROUNDING: tl.constexpr,
    ERROR_SHARE: tl.constexpr,
) -> None:
    """A program writes one query to `vectors`, near unit length and `padded` with zeros.

    A product with it is off by at most ERROR_SHARE of the product of the two norms.
    """
    index, batch = tl.program_id(0), tl.num_programs(0)
    query = queries + index.to(tl.int64) * query_stride
    norm = scored_norm(query, length, width, fault, METRIC)
    gain = gain_to_unit(norm)
    unit = inverse_norm(norm, gain) if METRIC == "cosine" else (2 if METRIC == "l2" else 1) / gain
    at = 0
    while at < padded:
        columns = at + tl.arange(0, 1024)
        values = tl.load(query + columns, mask=columns < width, other=0).to(tl.float32)
        tl.store(vectors + index * padded + columns, values * gain, mask=columns < padded)
        at += 1024
    error = (norm * gain).to(tl.float32) * unit * ERROR_SHARE + UNDERFLOW
    tl.store(terms + UNITS * batch + index, unit)
    tl.store(terms + ERRORS * batch + index, error)
    tl.store(terms + OFFSETS * batch + index, first_offset(norm, METRIC, ROUNDING) + UNDERFLOW)
