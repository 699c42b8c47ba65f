"""`Router`: rank at the first width, walk the trees, and widen the queries that they pick."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from adawidth_fast import _core

from .band import cosines
from .best import NO_SCORE, rank_best, write_best
from .inputs import checked_norm, gain_to_unit, inverse_norm, query_norm, take_rows
from .sweeps import pack, sweep_rows

ROUTER_DEPTH = tl.constexpr(_core.ROUTER_DEPTH)
ENTROPY_DEPTH = tl.constexpr(_core.ENTROPY_DEPTH)
ENTROPY_SHARPNESS = tl.constexpr(_core.ENTROPY_SHARPNESS)
LINEAR_FEATURES = tl.constexpr(len(_core.FEATURE_WEIGHTS))
LANES = tl.constexpr(32)  # holds the best scores, and the features
TREE_BLOCK = tl.constexpr(32)


@triton.jit
def ranking_features(
    scores: tl.tensor, rows: tl.tensor, feature_weights: tl.tensor, spare: tl.tensor
) -> tl.tensor:
    """The features of src/router.h. A short list repeats its last score."""
    lanes = tl.arange(0, LANES)
    ranks, taken = rank_best(scores, rows, ROUTER_DEPTH)
    tl.store(spare + ranks, scores.to(tl.int32, bitcast=True), mask=ranks >= 0)
    tl.debug_barrier()
    places = tl.minimum(lanes, taken - 1)
    best = tl.load(spare + places, mask=places >= 0, other=0).to(tl.float32, bitcast=True)
    weights = tl.load(
        feature_weights + lanes[:, None] * ROUTER_DEPTH + lanes[None, :],
        mask=(lanes < LINEAR_FEATURES)[:, None] & (lanes < ROUTER_DEPTH)[None, :],
        other=0,
    )
    top = tl.max(best)
    logits = (best - top) * (ENTROPY_SHARPNESS / tl.maximum(top - tl.min(best), 1e-30))
    shares = tl.where(lanes < ENTROPY_DEPTH, tl.exp(logits), 0)
    total = tl.sum(shares)
    entropy = tl.log(total) - tl.sum(shares * logits) / total
    return tl.where(lanes == LINEAR_FEATURES, entropy, tl.sum(weights * best[None, :], 1))


@triton.jit
def predict(
    features: tl.tensor,
    split_features: tl.tensor,
    thresholds: tl.tensor,
    leaves: tl.tensor,
    first_tree: tl.tensor,
    trees: tl.tensor,
    splits: tl.tensor,
) -> tl.tensor:
    """The sum of `trees` complete binary trees, each of `splits` inner nodes."""
    total = tl.zeros([TREE_BLOCK], tl.float64)  # so that the order of the sum cannot matter
    done = 0
    while done < trees:
        present = done + tl.arange(0, TREE_BLOCK) < trees
        tree = (first_tree + done + tl.arange(0, TREE_BLOCK)).to(tl.int64)
        nodes = tl.zeros([TREE_BLOCK], tl.int32)
        leftmost = 0
        while leftmost < splits:
            at = tree * splits + nodes
            asked = tl.load(split_features + at, mask=present, other=0).to(tl.int32)
            right = tl.gather(features, asked, 0) > tl.load(thresholds + at, mask=present, other=0)
            nodes = 2 * nodes + 1 + right.to(tl.int32)
            leftmost = 2 * leftmost + 1
        total += tl.load(leaves + tree * (splits + 1) + nodes - splits, mask=present, other=0)
        done += TREE_BLOCK
    return tl.sum(total).to(tl.float32)


@triton.jit
def prefix_scores(
    sums: tl.tensor,
    squares: tl.tensor,
    alive: tl.tensor,
    query: tl.tensor,
    gain: tl.tensor,
    stop: tl.tensor,
    METRIC: tl.constexpr,
) -> tl.tensor:
    if METRIC == "cosine":
        sums = cosines(sums * inverse_norm(query_norm(query, 0, stop, 256), gain), squares)
    return tl.where(alive, sums, NO_SCORE)


@triton.jit
def routed_kernel(
    docs: tl.tensor,
    removed: tl.tensor,
    widths: tl.tensor,
    prices: tl.tensor,
    feature_weights: tl.tensor,
    split_features: tl.tensor,
    thresholds: tl.tensor,
    leaves: tl.tensor,
    queries: tl.tensor,
    candidates: tl.tensor,
    scratch: tl.tensor,
    best_scores: tl.tensor,
    best_rows: tl.tensor,
    routes: tl.tensor,
    fault: tl.tensor,
    row_stride: tl.tensor,
    query_stride: tl.tensor,
    list_stride: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    choices: tl.tensor,
    trees: tl.tensor,
    splits: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    skip: tl.tensor,
    METRIC: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A program ranks one shortlist, of at most BLOCK candidates.

    `prices[c]` is the gain that `widths[c]` must bring. `routes`, if given, gets the width.
    """
    index = tl.program_id(0).to(tl.int64)
    scratch += index * (3 * BLOCK)
    slots = tl.arange(0, BLOCK)
    first_stop = tl.load(widths)
    ids = candidates + index * list_stride + slots
    rows = take_rows(ids, slots < depth, size, removed, skip, fault)
    query = queries + index * query_stride
    norm = checked_norm(query, length, fault, METRIC, 256)
    gain = gain_to_unit(norm) if METRIC == "cosine" else tl.full([], 1, tl.float32)
    alive = rows >= 0
    count = tl.sum(alive.to(tl.int32))
    places = pack(rows, alive, scratch)
    sums, squares = sweep_rows(
        docs, None, row_stride, scratch, places, alive, count,
        query, gain, 0, first_stop, METRIC, METRIC == "cosine", 0, TILE, CHUNK, 0,
    )  # fmt: skip
    scores = prefix_scores(sums, squares, alive, query, gain, first_stop, METRIC)

    stop = first_stop
    if choices > 1:
        features = ranking_features(scores, rows, feature_weights, scratch + BLOCK)
        best_net = tl.zeros([], tl.float32)
        choice = 1
        while choice < choices:
            first_tree = (choice - 1) * trees
            net = predict(
                features, split_features, thresholds, leaves, first_tree, trees, splits
            ) - tl.load(prices + choice)
            stop = tl.where(net > best_net, tl.load(widths + choice), stop)
            best_net = tl.maximum(net, best_net)
            choice += 1
    if stop > first_stop:
        more_sums, more_squares = sweep_rows(
            docs, None, row_stride, scratch, places, alive, count,
            query, gain, first_stop, stop, METRIC, METRIC == "cosine", 0, TILE, CHUNK, 0,
        )  # fmt: skip
        scores = prefix_scores(
            sums + more_sums, squares + more_squares, alive, query, gain, stop, METRIC
        )
    if routes is not None:
        tl.store(routes + index, stop)
    write_best(scores, rows, k, best_scores + index * k, best_rows + index * k)
