"""Picks the best of a block of scores: equal scores in row order, and each row once."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .inputs import load_ids

NO_SCORE = tl.constexpr(float("-inf"))
NO_KEY = tl.constexpr(-0x7F800001)  # the key of NO_SCORE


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
def rank_best(scores: tl.tensor, rows: tl.tensor, k: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each candidate's rank, or -1 outside the best k; and how many ranks are taken.

    Copies of a row share a rank. A score of -inf is padding.
    """
    keys = to_keys(scores)
    ranks = tl.full(keys.shape, -1, tl.int32)
    key = tl.max(keys)
    taken = 0
    while (taken < k) & (key != NO_KEY):
        ranks = tl.where(keys == key, taken, ranks)
        key = tl.max(tl.where(keys < key, keys, NO_KEY))
        taken += 1
    if tl.sum((ranks >= 0).to(tl.int32)) > taken:
        # Some scores are equal, so go again and look at the rows too, which takes twice as long.
        ranks = tl.full(keys.shape, -1, tl.int32)
        key = tl.max(keys)
        taken = 0
        while (taken < k) & (key != NO_KEY):
            best = rows == tl.min(tl.where(keys == key, rows, 0x7FFFFFFF))
            ranks = tl.where(best, taken, ranks)
            keys = tl.where(best, NO_KEY, keys)
            key = tl.max(keys)
            taken += 1
    return ranks, taken


@triton.jit
def write_best(
    scores: tl.tensor, rows: tl.tensor, k: tl.tensor, best_scores: tl.tensor, best_rows: tl.tensor
) -> None:
    """Fills all k places, where k is at most the size of the block."""
    ranks, taken = rank_best(scores, rows, k)
    ranked = (ranks >= 0) & (scores > NO_SCORE)
    tl.store(best_scores + ranks, scores + 0.0, mask=ranked)
    tl.store(best_rows + ranks, rows.to(tl.int64), mask=ranked)
    if taken < k:
        empty = taken + tl.arange(0, scores.shape[0])
        tl.store(best_scores + empty, NO_SCORE, mask=empty < k)
        tl.store(best_rows + empty, -1, mask=empty < k)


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
    values = tl.load(scores + index * depth + slots, mask=slots < depth, other=NO_SCORE)
    rows = load_ids(candidates + index * list_stride + slots, slots < depth)
    rows = tl.where(values > NO_SCORE, rows, -1).to(tl.int32)
    write_best(values, rows, k, best_scores + index * k, best_rows + index * k)
