"""The kernels' plans against the CPU's and against float64."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast import _core
from adawidth_fast.gpu import passes
from adawidth_fast.plans.cascade_fitting import Evidence
from backends import INTERPRETED, KERNELS, Kernels
from vectors import embeddings, shortlists, top_k, true_scores

pytestmark = KERNELS
gpu, gated, sifted = (Kernels("store", way) for way in (None, "gated", "sifted"))
WAYS = pytest.mark.parametrize("way", [gated, sifted], ids=["gated", "sifted"])
METRICS = pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
SKETCH = pytest.mark.parametrize("sketch", [True, False], ids=["sketch", "rows"])
BATCH = 2 if INTERPRETED else 300


@cache
def case(metric="ip", sketch=True, dim=400, width=None):
    """A store, its copy for the kernels, queries and shortlists with padding and repeats."""
    rows, queries = embeddings(600, 300, dim)
    rows = rows * np.linspace(0.8, 1.2, len(rows), dtype=np.float32)[:, None]
    store = aw.Store.build(rows, metric=metric, sketch=sketch, width=width)
    candidates = shortlists(queries, rows, 120)
    candidates[:, 5], candidates[:, 7] = -1, np.arange(300)
    return store, gpu.place(store), 2 * queries, candidates


def assert_same_ranking(found, expected):
    assert_allclose(found.scores, expected.scores, atol=3e-6, rtol=5e-7)
    gaps = np.abs(np.diff(expected.scores.clip(min=-1e9), axis=1, prepend=9, append=-99))
    clear = np.minimum(gaps[:, 1:], gaps[:, :-1]) > 6e-6
    assert (found.ids == expected.ids)[clear].mean() > 0.999  # a near-tie with the next one out


@METRICS
@pytest.mark.parametrize(
    ("sketch", "dim", "width"), [(True, 400, None), (False, 400, None), (True, 300, 251)]
)
def test_exact_gives_the_full_pass_bit_for_bit(metric, sketch, dim, width):
    store, placed, queries, candidates = case(metric, sketch, dim, width)
    queries, candidates = queries[:BATCH], candidates[:BATCH]
    expected = gpu.rerank(queries[:8], placed, candidates[:8], 5)
    for way in gated, sifted:
        found = way.rerank(queries, placed, candidates, 5)
        assert_array_equal([part[:8] for part in found], expected)
        assert_same_ranking(found, aw.rerank(queries, store, candidates, 5))
    way = gated if metric == "ip" else sifted
    assert way.explain(queries[0], placed, candidates[0], 5).mean_width < 0.8 * store.width


@METRICS
def test_whole_scores_and_sums_take_in_the_residuals(metric):
    rows, queries = embeddings(40, 2, 100)
    store = aw.Store.build(0.47 * rows + 0.088, metric=metric)
    placed, prepared = gpu.place(store), store.prepare(0.47 * queries + 0.088)
    candidates, asked = np.tile(np.r_[:40], (2, 1)), prepared.values
    exact, halves = (store.vectors(dtype=dtype) for dtype in (np.float32, np.float16))
    raw = "l2" if metric == "l2" else "ip"
    assert_allclose(
        aw.score(prepared, placed, candidates, start=0, stop=9),
        true_scores(asked[:, :9], exact[:, :9], candidates, raw),
        atol=3e-7,
    )
    for plan, stored in (None, exact), (aw.Prefix(9), halves[:, :9]):
        scores, ids = aw.rerank(prepared, placed, candidates, 3, plan=plan)
        expected = true_scores(asked[:, : stored.shape[1]], stored, ids, metric)
        assert_allclose(scores, expected, atol=5e-6 if metric == "cosine" else 3e-7)


@WAYS
@SKETCH
def test_exact_finds_a_winner_that_hides_in_the_tail(way, sketch):
    rows = np.zeros((60, 400), np.float16)
    rows[:, 0], rows[:, 130] = np.linspace(1, 0.9, 60), 0.01
    rows[59, -1] = rows[58, 260] = 0.25
    store = aw.Store.build(rows, adapter=aw.Adapter.identity(400), sketch=sketch)
    found = way.rerank(np.ones((1, 400), np.float32), gpu.place(store), [np.arange(60)], 3)
    assert found.ids.tolist() == [[58, 59, 0]]


@SKETCH
def test_exact_parts_rows_that_differ_by_less_than_a_gate_sees(sketch):
    rng = np.random.default_rng(1)
    rows = np.tile(rng.standard_normal(256), (100, 1))
    rows[:90] += 2e-4 * rng.standard_normal((90, 256))
    rows[:, 32:] = 0
    adapter = aw.Adapter(np.eye(256)[:32])  # flips signs, and gives those coordinates residuals
    placed = gpu.place(aw.Store.build(rows, adapter=adapter, sketch=sketch))
    queries, candidates = rng.standard_normal((2, 256), np.float32), np.tile(np.r_[:100], (2, 1))
    found, expected = (way.rerank(queries, placed, candidates, 6) for way in (gated, gpu))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize("size", [1e-30, 1e25])
def test_the_size_of_a_query_does_not_matter(metric, size):
    store, placed, queries, candidates = case(metric)
    found = gated.rerank(queries[:1] * np.float32(size), placed, candidates[:1], 3)
    expected = aw.rerank(queries[:1], store, candidates[:1], 3)
    assert_array_equal(found.ids, expected.ids)
    assert_allclose(found.scores, expected.scores * (size if metric == "ip" else 1), rtol=1e-5)


def test_a_query_whose_distances_would_overflow_is_named():
    _, placed, queries, candidates = case("l2")
    with pytest.raises(
        ValueError, match=r"queries\[0\] has norm 4e\+18, above the limit of 1e\+18"
    ):
        gated.rerank(queries[:1] * np.float32(2e18), placed, candidates[:1], 3)


def cascade(store, widths, fewest=50, most=150):
    """With margins small enough to lose some rows."""
    traits = store.backend.traits
    seen = Evidence(traits.sketch and traits.sketch.fingerprint, 600, 600, fewest, most)
    return aw.Cascade(traits.space, 5, 0.9, widths, (0.02, 0.05), evidence=seen)


def losers_first(store, queries, candidates, plan):
    """Queries that lose a row, even with the wider margins that rounding to bands calls for."""
    plans = None, plan, replace(plan, factors=(0.15, 1))
    exact, lossy, wider = (aw.rerank(queries, store, candidates, 5, plan=p).ids for p in plans)
    clear = (lossy == wider).all(axis=1)
    order = np.lexsort([(exact == lossy).all(axis=1), ~clear])[: min(BATCH, clear.sum())]
    assert (exact != lossy)[order].any()
    return queries[order], candidates[order], lossy[order]


@METRICS
@pytest.mark.parametrize("widths", [(124, 372), (33, 100)], ids=["bands", "rows"])
def test_a_cascade_keeps_whom_the_cpu_keeps(metric, widths):
    store, placed, queries, candidates = case(metric)
    plan = cascade(store, widths)
    queries, candidates, lossy = losers_first(store, queries, candidates, plan)
    found = gpu.rerank(queries, placed, candidates, 5, plan=plan)
    assert (found.ids == lossy).all(axis=1).mean() > 0.97
    ours = gpu.explain(queries[0], placed, candidates[0], 5, plan=plan)
    theirs = aw.explain(queries[0], store, candidates[0], 5, plan=plan)
    assert_allclose(ours.mean_width, theirs.mean_width, rtol=0.05)


def test_rounding_to_bands_costs_a_cascade_no_recall():
    """Where the prefix holds everything, the CPU loses nothing with a factor of zero."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((600, 248)) * (np.arange(248) < 124)
    rows[:100] = rows[0] + 0.02 * rows[100:200]
    store = aw.Store.build(rows, adapter=aw.Adapter.identity(248))
    plan = replace(cascade(store, (124, 248)), factors=(0.0, 0.0))
    queries, candidates = rows[200:203], np.tile(np.r_[:100], (3, 1))
    found = gpu.rerank(queries, gpu.place(store), candidates, 5, plan=plan)
    assert_array_equal(found.ids, aw.rerank(queries, store, candidates, 5).ids)


@pytest.mark.parametrize("padded_to", [120, 130], ids=["in-one-program", "in-segments"])
def test_a_cascade_gives_way_query_by_query(padded_to, monkeypatch):
    store, placed, queries, candidates = case()
    candidates = np.pad(candidates, [(0, 0), (0, padded_to - 120)], constant_values=-1)
    candidates[:, 100:] = -1
    queries, candidates, lossy = losers_first(
        store, queries, candidates, cascade(store, (124, 248))
    )
    queries, candidates = queries[[0] * 3], candidates[[0] * 3]
    worst = np.argsort(aw.score(queries[0], store, candidates[0, :100]))[1:11]
    candidates[0, worst], candidates[2, 100:120] = -1, candidates[2, worst[0]]
    monkeypatch.setattr(passes, "DEEPEST_BLOCK", 128)
    plan = cascade(store, (124, 248), 95, 105)
    exact = aw.rerank(queries, store, candidates, 5).ids
    found = gpu.rerank(queries, placed, candidates, 5, plan=plan)
    assert_array_equal(found.ids, [exact[0], lossy[0], exact[2]])
    cost = gpu.explain(queries, placed, candidates, 5, plan=plan)
    assert cost.as_exact.tolist() == [True, False, True]
    assert "vouches for 95 to 105 candidates" in cost.reason


@cache
def router(metric):
    """Random trees that split each feature near its middle, so that all features count."""
    store, _, queries, candidates = case(metric)
    best = aw.rerank(queries, store, candidates, _core.ROUTER_DEPTH, plan=aw.Prefix(20)).scores
    values, rng = _core.router_features(best), np.random.default_rng(0)
    features = rng.integers(values.shape[1], size=(2, 40, 7), dtype=np.uint8)
    thresholds = np.quantile(values, 0.45, axis=0).astype(np.float32)[features]
    leaves = rng.standard_normal((2, 40, 8), np.float32)
    return aw.Router(
        store.backend.traits.space, (20, 64, 200), 0.005, 0.0, features, thresholds, leaves
    )


@METRICS
@pytest.mark.parametrize("k", [4, 150], ids=["in-registers", "sorted"])
def test_a_router_picks_the_cpus_widths(metric, k):
    store, placed, queries, candidates = case(metric)
    plan = router(metric)
    widths = aw.explain(queries, store, candidates, k, plan=plan).mean_width
    asked = np.unique(widths, return_index=True)[1] if INTERPRETED else np.arange(BATCH)
    assert set(widths[asked]) == {20, 64, 200}
    queries, candidates = queries[asked], candidates[asked]
    alike = gpu.explain(queries, placed, candidates, k, plan=plan).mean_width == widths[asked]
    assert alike.mean() > 0.97  # a feature may round to the other side of a threshold
    found = gpu.rerank(queries[alike], placed, candidates[alike], k, plan=plan)
    assert_same_ranking(found, aw.rerank(queries[alike], store, candidates[alike], k, plan=plan))


def test_a_router_takes_short_and_empty_lists():
    store, placed, queries, candidates = case()
    candidates = candidates[:2, :4].copy()
    candidates[1] = -1
    found = gpu.rerank(queries[:2], placed, candidates, 5, plan=router("ip"))
    assert_same_ranking(found, aw.rerank(queries[:2], store, candidates, 5, plan=router("ip")))


def test_a_plan_that_would_read_past_the_row_is_refused():
    _, placed, queries, candidates = case()
    with pytest.raises(ValueError, match="stages that do not ascend within the documents"):
        plan = replace(router("ip"), widths=(20, 64, 900))
        gpu.rerank(queries[:1], placed, candidates[:1], plan=plan)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("dim", [400, 37])
def test_rotation_keeps_fp32_precision(dim, dtype):
    store, placed, queries, _ = case(dim=dim)
    queries = queries[:70].astype(dtype)
    found = gpu.to_numpy(placed.prepare(gpu.argument(queries)).values)
    expected = queries.astype(np.float64) @ store.adapter.matrix.astype(np.float64)
    assert np.linalg.norm(found - expected) < 4e-7 * np.linalg.norm(expected)  # TF32 gives 3e-4


@pytest.mark.parametrize(("depth", "k"), [(4100, 7), (300, 280)])
def test_deep_lists_and_large_k_keep_the_tie_rule(depth, k):
    rng = np.random.default_rng(0)
    rows, query = rng.integers(-2, 3, (400, 8)), np.arange(8.0)[None]
    candidates = rng.integers(-1, 400, (1, depth))
    found = gpu.rerank(query, gpu.documents(rows), candidates, k)
    scores, ids = top_k((query @ rows.T)[:, candidates[0]], candidates, k)
    assert_array_equal(found.ids, ids)
    assert_array_equal(found.scores, scores)


def test_explain_counts_the_lines_of_a_plain_pass():
    docs = gpu.place(np.ones((9, 96), np.float16))
    query, candidates = np.ones(96, np.float32), np.array([4, -1, 4, 5, 8])
    assert list(aw.explain(query, docs, candidates)) == [96, 3 * 192]
    assert list(aw.explain(query, docs, candidates, plan=aw.Prefix(33))) == [33, 3 * 128]
    by_column = gpu.place(np.ones((32, 96), np.float16, order="F"))
    assert aw.explain(query, by_column, candidates, plan=aw.Prefix(5)).bytes_read == 5 * 64
