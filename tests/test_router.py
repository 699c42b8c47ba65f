import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast import _core
from adawidth_fast._util.qrels import ndcg
from adawidth_fast.plans import router_fitting
from vectors import embeddings, shortlists

DOCS, QUERIES = embeddings(3000, 3000, 256, seed=1)
CANDIDATES = shortlists(QUERIES, DOCS, 100)
STORE = aw.Store.build(DOCS, metric="cosine")
QRELS = {query: {query: 1} for query in range(len(QUERIES))}
WIDTHS = (16, 32, 64)


def fit(count=1500, qrels=None, store=STORE, **options):
    return aw.Router.fit(store, QUERIES[:count], CANDIDATES[:count], qrels, **options)


def widths_of(plan, store=STORE):
    return aw.explain(QUERIES, store, CANDIDATES, plan=plan).mean_width


@pytest.mark.parametrize("labels", [True, False])
def test_it_keeps_its_budget_and_beats_random_routing(labels):
    plan = fit(qrels={q: QRELS[q] for q in range(1500)} if labels else None, widths=WIDTHS)
    chosen = widths_of(plan)
    assert chosen[:1500].mean() == pytest.approx(plan.mean_width) == pytest.approx(24, rel=0.01)
    assert chosen[1500:].mean() == pytest.approx(24, rel=0.05)

    def quality(plan):
        return ndcg(aw.rerank(QUERIES, STORE, CANDIDATES, plan=plan).ids, QRELS)[1500:].mean()

    at_random = sum(quality(aw.Prefix(w)) * (chosen[1500:] == w).mean() for w in WIDTHS)
    assert quality(plan) > at_random + 0.003


@pytest.mark.parametrize("rho", [0, 0.2, 0.9, 1])
def test_rho_is_the_share_widened(rho):
    assert (widths_of(fit(rho=rho, widths=WIDTHS))[:1500] > 16).mean() == pytest.approx(
        rho, abs=0.01
    )


@pytest.mark.parametrize("mean_width", [64, 70, 200, 256])
def test_a_budget_is_met_even_where_no_query_gains(mean_width):
    near = QUERIES[:500] + 0.2 * DOCS[500:1000]  # wins at every width
    store = aw.Store.build(np.concatenate([near, DOCS[1000:1500]]), metric="cosine")
    pairs = np.arange(1000).reshape(2, 500).T
    plan = aw.Router.fit(store, QUERIES[:500], pairs, mean_width=mean_width)
    widths = aw.explain(QUERIES[:500], store, pairs, plan=plan).mean_width
    assert widths.mean() == pytest.approx(mean_width, rel=0.05)


@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize(("k", "budget", "reached"), [(3, 30, {13, 50}), (40, 90, {50, 129})])
def test_extended_sums_equal_a_fresh_pass_at_the_chosen_width(isa, metric, k, budget, reached):
    store = aw.Store.build(DOCS, adapter=STORE.adapter, metric=metric)
    plan = fit(300, store=store, widths=(13, 50, 129), mean_width=budget)
    found, chosen = aw.rerank(QUERIES, store, CANDIDATES, k, plan=plan), widths_of(plan, store)
    assert set(chosen) == reached
    for width in reached:
        fresh = aw.rerank(QUERIES, store, CANDIDATES, k, plan=aw.Prefix(width))
        assert_allclose(found.scores[chosen == width], fresh.scores[chosen == width], atol=1e-6)
        assert (found.ids == fresh.ids)[chosen == width].mean() > 0.999
    repeated = np.concatenate([CANDIDATES[:, ::-1], found.ids[:, :2]], axis=1)
    assert_array_equal(aw.rerank(QUERIES, store, repeated, k, plan=plan), found)


def test_native_trees_predict_what_scikit_learn_does():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((120, 18)).astype(np.float32)
    model = router_fitting.boost(features, np.sin(features[:, 3]) + (features[:, 7] > 1))
    parts = [np.array(part)[None] for part in zip(*router_fitting.export_trees(model), strict=True)]
    on_a_split = np.repeat(parts[1].reshape(-1, 1), 18, axis=1)
    for sample in (features, on_a_split, np.nextafter(on_a_split, np.float32(9))):
        assert_allclose(
            _core.Forest(*parts).predict(sample)[:, 0], model.predict(sample), atol=1e-6
        )


def test_features_are_order_statistics():
    best = -np.sort(-np.random.default_rng(0).random((1, 20), np.float32))
    features, (s,) = _core.router_features(best)[0], best.astype(np.float64)
    weights = np.exp(4 * s[:10] / (s[0] - s[19]))
    shares = weights / weights.sum()
    expected = [s[0], s[:10].mean(), s[0] - s[1], s[9] - s[10], -shares @ np.log(shares)]
    assert len(features) == 18
    assert_allclose(features[[0, 5, 6, 11, 17]], expected, atol=1e-5)


def test_short_and_empty_shortlists():
    found = aw.rerank(QUERIES[:3], STORE, [[5], [], [4, 4]], k=2, plan=fit(100))
    assert found.ids.tolist() == [[5, -1], [-1, -1], [4, -1]]


def test_queries_without_a_positive_are_counted():
    with pytest.warns(UserWarning, match="40 of 100 queries have no positive"):
        fit(100, {q: {q: int(q < 60)} for q in range(90)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"qrels": {0: {3000: 1}}}, r"qrels\[0\] names document 3000, which is not among"),
        ({"qrels": {"q1": {0: 1}}}, "qrels names query 'q1' but there are 1500 queries"),
        ({"qrels": {0: {0: float("nan")}}}, "grades must be numbers"),
        ({"qrels": {}}, "qrels has no positive grade"),
        ({"count": 0}, "at least 50 queries with candidates and a positive label, but there are 0"),
        ({"mean_width": 300}, "mean_width=300 is out of range; pass 64 to 256"),
        ({"mean_width": 96, "rho": 0.5}, "pass one"),
        ({"widths": (64,)}, "nothing to widen to"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_fitting_can_skip_ids_that_the_store_lacks():
    ahead = np.pad(CANDIDATES[:200], ((0, 0), (0, 1)), constant_values=len(DOCS))
    assert aw.Router.fit(STORE, QUERIES[:200], ahead, missing="skip").price == fit(200).price
    cascade = aw.Cascade.fit(STORE, QUERIES[:200], ahead, missing="skip")
    assert cascade == aw.Cascade.fit(STORE, QUERIES[:200], CANDIDATES[:200])


def test_a_repeat_never_lifts_ndcg_above_one():
    assert ndcg(np.array([[2, 2, 0]]), {0: {2: 1}}) == 1
