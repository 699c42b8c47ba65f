"""A candidate's sum so far, and a margin within which its score is proven to lie.

Under "cosine" both are for gain * query. Under "l2" a score is twice the inner product less both
squared norms, so the gain is 2 and the sums start at those norms.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core

from .inputs import gain_to_unit, inverse_norm, query_norm
from .sweeps import BAND_CODES, UNDERFLOW, pack, sweep_band, sweep_rows

UNIT_NORM_ABOVE = tl.constexpr(_core.UNIT_NORM_ABOVE)
RESIDUAL_SHARE = tl.constexpr(_core.RESIDUAL_SHARE)

# A margin's factor is fitted on unrounded prefixes. This share of the bound on the bands' rounding
# is about four deviations of what that rounding does to the gap between two rows.
NOISE_SHARE = tl.constexpr(0.4)


@triton.jit
def within_margin(
    sums: tl.tensor, errors: tl.tensor, margins: tl.tensor, factor: tl.tensor
) -> tl.tensor:
    """What a gate with this factor compares with its floor."""
    return sums + tl.maximum(factor * margins, NOISE_SHARE * errors)


@triton.jit
def gain_and_scale(norm: tl.tensor, METRIC: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """What a query of this norm is multiplied by, and what then turns its sums into scores."""
    gain = tl.full([], 2 if METRIC == "l2" else 1, tl.float32)
    scale = tl.full([], 1, tl.float32)
    if METRIC == "cosine":
        gain = gain_to_unit(norm)
        scale = inverse_norm(norm, gain)
    return gain, scale


@triton.jit
def first_estimates(
    norms: tl.tensor,
    bands: tl.tensor,
    rows: tl.tensor,
    norm: tl.tensor,
    gain: tl.tensor,
    METRIC: tl.constexpr,
    ROUNDING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Before any stage: the sums, their errors, and the unread squares of the rows and query."""
    sums = tl.zeros(rows.shape, tl.float32)
    errors = tl.zeros(rows.shape, tl.float32)
    lengths = tl.full(rows.shape, UNIT_NORM_ABOVE, tl.float32)
    if METRIC == "l2" or (METRIC == "ip" and bands is None):
        lengths = tl.load(norms + rows, mask=rows >= 0, other=0)
    if bands is None:  # a prefix is read without its residuals
        errors = lengths * ((ROUNDING + RESIDUAL_SHARE) * (norm * gain).to(tl.float32) + UNDERFLOW)
    if METRIC == "l2":
        sums -= lengths * lengths + (norm * norm).to(tl.float32)
        errors -= 2 * ROUNDING * sums
    unread = lengths * lengths * (1 + ROUNDING + 3 * RESIDUAL_SHARE)
    return sums, errors, unread, norm * norm * (1 + tl.full([], 2.0**-40, tl.float64))


@triton.jit
def next_estimates(
    docs: tl.tensor,
    bands: tl.tensor,
    centre: tl.tensor,
    scales: tl.tensor,
    row_stride: tl.tensor,
    band_stride: tl.tensor,
    width: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tensor,
    alive: tl.tensor,
    count: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    sums: tl.tensor,
    errors: tl.tensor,
    unread: tl.tensor,
    query_unread: tl.tensor,
    ROUNDING: tl.constexpr,
    TILE: tl.constexpr,
    AHEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Extends those four over [start, stop), from the bands if there are any. Adds the margins."""
    places = pack(rows, alive, scratch)
    if bands is not None:
        tails = tl.zeros(rows.shape, tl.float32)
        while start < stop:
            band = bands + (start // BAND_CODES).to(tl.int64) * band_stride
            dots, slack, tails, query_read = sweep_band(
                band, centre + start, scales + start, scratch, places, alive, count,
                query + start, gain, ROUNDING, TILE, AHEAD,
            )  # fmt: skip
            sums += dots
            errors += slack
            query_unread -= query_read
            start += BAND_CODES
        query_tail = tl.sqrt(query_unread)
    else:
        dots, squares = sweep_rows(
            docs, None, row_stride, scratch, places, alive, count,
            query, gain, start, stop, "ip", True, 0, TILE // 4, 128, AHEAD,
        )  # fmt: skip
        sums += dots
        unread -= squares
        tails = tl.sqrt_rn(tl.maximum(unread, 0))
        query_tail = query_norm(query, stop, width, 1024)
    margins = errors + tails * ((query_tail * gain).to(tl.float32) * (1 + ROUNDING) + UNDERFLOW)
    return sums, errors, unread, query_unread, margins
