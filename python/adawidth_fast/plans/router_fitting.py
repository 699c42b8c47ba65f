"""Fits a Router: trees that predict the gain of each width, and the price of a coordinate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats, Ids, Rows
from .._util.checks import Missing, checked_number, checked_widths, require, skips
from .._util.qrels import Grades, Qrels, ndcg, positives
from .._util.shortlists import padded_sample
from ..contract import BaseStore, Plan, Queries, Space, Trees, on_host
from .fitted import sample_for
from .fixed import Exact, Prefix

CUTOFF = 10
MIN_QUERIES = 50
DEPTH = 3
TREES = 30
_SPLITS = 2**DEPTH - 1
_TOP_SCORE, _TOP_GAP = 0, 6  # places among the features

Tree = tuple[Array, Floats, Floats]  # features, thresholds and leaves of a complete binary tree


def boost(features: Floats, gains: Array) -> Any:
    # Gains are mostly noise, so the trees are few, shallow and broad-leaved.
    return (
        require("sklearn.ensemble", "router")
        .GradientBoostingRegressor(
            n_estimators=TREES,
            max_depth=DEPTH,
            learning_rate=0.1,
            min_samples_leaf=max(5, len(gains) // 40),
            subsample=0.7,
            max_features=0.5,
            random_state=0,
        )
        .fit(features, gains)
    )


def _blank_tree() -> Tree:
    return (
        np.zeros(_SPLITS, np.uint8),
        np.zeros(_SPLITS, np.float32),
        np.zeros(2**DEPTH, np.float32),
    )


def export_trees(model: Any) -> list[Tree]:
    """A fitted model's trees, whose leaves sum to its prediction."""
    trees = []
    for (estimator,) in model.estimators_:
        source, (features, thresholds, leaves) = estimator.tree_, _blank_tree()
        nodes = [0]  # the source's node at each of our places; an early leaf fills its subtree
        for place in range(_SPLITS):
            node = nodes[place]
            if source.children_left[node] < 0:
                nodes += [node, node]
                continue
            nodes += [source.children_left[node], source.children_right[node]]
            features[place], thresholds[place] = source.feature[node], source.threshold[node]
            if float(thresholds[place]) > source.threshold[node]:  # fp32 must split the same way
                thresholds[place] = np.nextafter(thresholds[place], np.float32(-np.inf))
        leaves[:] = source.value[nodes[_SPLITS:], 0, 0] * model.learning_rate
        trees.append((features, thresholds, leaves))
    trees[0][2][:] += model.init_.constant_.item()
    return trees


def _tie_breaker(values: Floats, feature: int, size: float) -> Tree:
    """A tree of negligible leaves that parts queries with equal predictions, so that a price can
    fall between them and any budget can be met."""
    features, thresholds, leaves = _blank_tree()
    features[:] = feature
    levels = [(2 * i + 1) / 2 ** (depth + 1) for depth in range(DEPTH) for i in range(2**depth)]
    thresholds[:] = np.quantile(values[:, feature], levels)
    leaves[:] = -size * np.arange(len(leaves))
    return features, thresholds, leaves


def _teacher(best_rows: Rows) -> dict[int, Grades]:
    # Real labels mostly sit at the very top of the full ranking, so the teacher's grades do too.
    return {
        query: {row: 2.0**-rank for rank, row in enumerate(rows) if row >= 0}
        for query, rows in enumerate(best_rows.tolist())
        if rows[0] >= 0
    }


def _stages(gains: Floats, extra: Array, price: float) -> Array:
    net = np.pad(gains - np.float32(price) * extra.astype(np.float32), ((0, 0), (1, 0)))
    stages: Array = net.argmax(axis=1)
    return stages


def _fit_price(gains: Floats, extra: Array, spent: Array, budget: float) -> float:
    """The price at which the mean of spent[chosen stage] is nearest the budget."""

    def overspend(price: float) -> float:
        return float(spent[_stages(gains, extra, price)].mean() - budget)

    beyond = 4.0  # gains are within about 1, so these prices widen everyone and no one
    if not spent[0] < budget < spent[-1]:
        return beyond if budget == spent[0] else -beyond
    low, high = -beyond, beyond
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (low, middle) if overspend(middle) < 0 else (middle, high)
    return float(np.float32(min(low, high, key=lambda price: abs(overspend(price)))))


def fit_trees(
    store: BaseStore,
    queries: Queries,
    candidates: Ids,
    qrels: Qrels | None,
    mean_width: float | None,
    rho: float | None,
    widths: Sequence[int] | None,
    missing: Missing,
) -> tuple[Space, Trees, float]:
    """The store's space, the trees, and the mean width that they give on the sample."""
    host, sample = sample_for(store, queries)
    full = host.traits.space.width
    if widths is None:
        widths = sorted({min(width, full) for width in (64, 128, 256)})
    ladder = checked_widths(widths, full)
    if len(ladder) < 2:
        raise ValueError(
            f"widths={ladder} leaves nothing to widen to; pass two or more widths up to {full}"
        )
    extra = np.array(ladder) - ladder[0]
    if rho is None:
        wanted = (ladder[0] + ladder[1]) / 2 if mean_width is None else mean_width
        spent, remedy = np.array(ladder), f", or other widths than {ladder}"
        budget = checked_number("mean_width", wanted, ladder[0], ladder[-1], remedy)
    elif mean_width is None:
        spent, budget = np.sign(extra), checked_number("rho", rho, 0, 1)
    else:
        raise ValueError(f"mean_width={mean_width} and rho={rho} both set the budget; pass one")

    skip = skips(missing)
    shortlists = host.shortlists(padded_sample(on_host(candidates)), sample.vectors, skip)

    def ranked(plan: Plan, k: int) -> tuple[Floats, Rows]:
        return host.rerank_rows(sample, plan.program(host.traits, k, False), shortlists, k, skip)

    rankings = [ranked(Prefix(width), _core.ROUTER_DEPTH) for width in ladder]
    labels = teacher = _teacher(ranked(Exact(), CUTOFF)[1])
    if qrels is not None:
        labels = {
            query: dict(
                zip(
                    host.catalog.to_rows(list(grades), False).tolist(), grades.values(), strict=True
                )
            )
            for query, grades in positives(qrels, len(shortlists), store.__contains__).items()
        }
    if len(labels) < MIN_QUERIES:
        raise ValueError(
            f"a Router needs at least {MIN_QUERIES} queries with candidates and a positive label, "
            f"but there are {len(labels)}; pass more (thousands are best)"
        )
    features, labelled = _core.router_features(rankings[0][0]), sorted(labels)
    # A query's few labels make its gain noisy. Averaging in the teacher's routes better even as
    # judged by labels.
    first, *wider = (
        (ndcg(rows, labels, CUTOFF) + ndcg(rows, teacher, CUTOFF))[labelled] / 2
        for _, rows in rankings
    )
    forests = [
        [
            *export_trees(boost(features[labelled], quality - first)),
            _tie_breaker(features, _TOP_SCORE, 1e-8 * coordinates),
            _tie_breaker(features, _TOP_GAP, 1e-8 * coordinates / 2**DEPTH),
        ]
        for quality, coordinates in zip(wider, extra[1:], strict=True)
    ]
    arrays = [np.array([[tree[part] for tree in trees] for trees in forests]) for part in range(3)]
    gains = _core.Forest(*arrays).predict(features)
    price = _fit_price(gains, extra[1:], spent, budget)
    realised = float(np.array(ladder)[_stages(gains, extra[1:], price)].mean())
    return host.traits.space, Trees(ladder, price, *arrays), realised
