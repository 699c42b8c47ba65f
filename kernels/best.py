"""Picks the best of a block of scores: equal scores in row order, and each row once."""

import triton
import triton.language as tl

NO_KEY = tl.constexpr(-0x7F800001)  # the key of -inf


@triton.jit
def to_keys(scores: tl.tensor) -> tl.tensor:
    """Integers in the scores' order, since a warp finds their maximum in one instruction."""
    bits = tl.where(scores == 0, 0, scores.to(tl.int32, bitcast=True))  # -0 ties with 0
    return tl.where(scores == scores, bits ^ ((bits >> 31) & 0x7FFFFFFF), NO_KEY)


@triton.jit
def to_scores(keys: tl.tensor) -> tl.tensor:
    return (keys ^ ((keys >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def kth_best(scores: tl.tensor, k: tl.tensor) -> tl.tensor:
    """The k-th best distinct value, which k distinct rows reach whatever is repeated; or -inf."""
    keys = to_keys(scores)
    floor = tl.max(keys)
    rank = 1
    while (rank < k) & (floor != NO_KEY):
        floor = tl.max(tl.where(keys < floor, keys, NO_KEY))
        rank += 1
    return to_scores(floor)


@triton.jit
def pop_best(keys: tl.tensor, rows: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The best key, its row, and the keys without any copy of that row."""
    key = tl.max(keys)
    row = tl.min(tl.where(keys == key, rows, 0x7FFFFFFF))
    return key, tl.where(key == NO_KEY, -1, row), tl.where(rows == row, NO_KEY, keys)


@triton.jit
def write_best(
    scores: tl.tensor, rows: tl.tensor, k: tl.tensor, best_scores: tl.tensor, best_rows: tl.tensor
) -> None:
    """Fills all k places. A score of -inf is padding."""
    keys = to_keys(scores)
    rank = 0
    while rank < k:
        key, row, keys = pop_best(keys, rows)
        tl.store(best_scores + rank, to_scores(key))
        tl.store(best_rows + rank, row.to(tl.int64))
        rank += 1


@triton.jit
def best_kernel(
    scores: tl.tensor,
    candidates: tl.tensor,
    best_scores: tl.tensor,
    best_rows: tl.tensor,
    list_stride: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A program ranks one query's scored shortlist, of at most BLOCK candidates."""
    index = tl.program_id(0).to(tl.int64)
    slots = tl.arange(0, BLOCK)
    values = tl.load(scores + index * depth + slots, mask=slots < depth, other=float("-inf"))
    rows = tl.load(candidates + index * list_stride + slots, mask=slots < depth, other=-1)
    rows = tl.where(values > float("-inf"), rows, -1).to(tl.int32)
    write_best(values, rows, k, best_scores + index * k, best_rows + index * k)
