"""Checks and measures a query and its candidates. A fault sets a flag and never traps."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core

MAX_NORM = tl.constexpr(_core.MAX_NORM)
MAX_DISTANCE = tl.constexpr(_core.MAX_DISTANCE)
LARGEST_SCORE = tl.constexpr(3e38)

# Outside these, a row's squares may have left float32.
LEAST_SQUARES = tl.constexpr(1e-25)
MOST_SQUARES = tl.constexpr(1e37)


@triton.jit
def record(fault: tl.tensor, bad: tl.tensor) -> None:
    tl.store(fault + tl.zeros(bad.shape, tl.int32), 1, mask=bad)


@triton.jit
def load_ids(ids: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    if ids.dtype.element_ty == tl.uint32:
        values = tl.where(wanted, tl.load(ids, mask=wanted).to(tl.int64), -1)
    else:
        values = tl.load(ids, mask=wanted, other=-1)
    return values


@triton.jit
def is_live(rows: tl.tensor, known: tl.tensor, removed: tl.tensor) -> tl.tensor:
    """Which of the `known` rows have not been removed."""
    if removed is not None:
        bits = tl.load(removed + (rows >> 3), mask=known, other=0).to(tl.int32)
        known &= ((bits >> (rows & 7).to(tl.int32)) & 1) == 0
    return known


@triton.jit
def rows_at(allowed: tl.tensor, first: tl.tensor, slots: tl.tensor) -> tl.tensor:
    """The rows in these slots of a search, which counts them from `first`."""
    rows = first + slots
    if allowed is not None:
        rows = tl.load(allowed + rows)
    return rows


@triton.jit
def take_rows(
    ids: tl.tensor,
    wanted: tl.tensor,
    size: tl.tensor,
    removed: tl.tensor,
    skip: tl.tensor,
    fault: tl.tensor,
) -> tl.tensor:
    """The candidates' rows, with -1 for padding and for any id that may not be read."""
    rows = load_ids(ids, wanted)
    known = is_live(rows, (rows >= 0) & (rows < size), removed)
    if skip == 0:
        record(fault, ~known & (rows != -1))
    return tl.where(known, rows, -1).to(tl.int32)


@triton.jit
def query_norm(
    query: tl.tensor, start: tl.tensor, stop: tl.tensor, LANES: tl.constexpr
) -> tl.tensor:
    """In float64, so that no finite query overflows or vanishes."""
    squares = tl.zeros([], tl.float64)
    at = start + tl.zeros([], tl.int32)
    while at < stop:
        columns = at + tl.arange(0, LANES)
        values = tl.load(query + columns, mask=columns < stop, other=0).to(tl.float32)
        squares += tl.sum(values.to(tl.float64) * values.to(tl.float64))
        at += LANES
    return tl.sqrt(squares)


@triton.jit
def checked_norm(
    query: tl.tensor, length: tl.tensor, fault: tl.tensor, METRIC: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    norm = query_norm(query, 0, length, LANES)
    limit: tl.constexpr = MAX_DISTANCE if METRIC == "l2" else MAX_NORM
    tl.store(fault, 1, mask=(norm > limit) | (norm != norm))
    return norm


@triton.jit
def scored_norm(
    query: tl.tensor, length: tl.tensor, width: tl.tensor, fault: tl.tensor, METRIC: tl.constexpr
) -> tl.tensor:
    """Checks a query, and gives the norm of its first `width` values."""
    norm = checked_norm(query, length, fault, METRIC, 1024)
    if length != width:
        norm = query_norm(query, 0, width, 1024)
    return norm


@triton.jit
def gain_to_unit(norm: tl.tensor) -> tl.tensor:
    """A power of two that brings this norm near 1, where nothing overflows or underflows."""
    exponent = (norm.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255
    return (tl.maximum(254 - exponent, 1) << 23).to(tl.float32, bitcast=True)


@triton.jit
def inverse_norm(norm: tl.tensor, gain: tl.tensor) -> tl.tensor:
    """What turns the sums of gain * query into a unit query's; 0 for a zero query."""
    scaled = norm * gain.to(tl.float64)
    return tl.where(scaled > 1e-30, 1 / tl.maximum(scaled, 1e-30), 0).to(tl.float32)
