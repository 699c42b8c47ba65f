"""The kernels' plans against the CPU's and against float64."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast import _core
from backends import INTERPRETED, KERNELS, Kernels
from vectors import embeddings, shortlists, top_k

pytestmark = KERNELS
gpu = Kernels("store")
METRICS = pytest.mark.parametrize("metric", ["ip", "cosine"])
SKETCH = pytest.mark.parametrize("sketch", [True, False], ids=["sketch", "rows"])
BATCH = 3 if INTERPRETED else 300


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
    assert_allclose(found.scores, expected.scores, atol=3e-6)
    gaps = np.abs(np.diff(expected.scores.clip(min=-1e9), axis=1, prepend=9, append=-9))
    clear = np.minimum(gaps[:, 1:], gaps[:, :-1]) > 6e-6
    assert (found.ids == expected.ids)[clear].mean() > 0.999  # a near-tie with the next one out


def cost(queries, docs, candidates, k, plan):
    found = aw.explain(gpu.argument(queries), docs, gpu.argument(candidates), k, plan=plan)
    return aw.Cost(*map(gpu.to_numpy, found))


def full_pass(queries, docs, candidates, k):
    """Any k above the kernels' 128 ranks is scored in full, with no gate."""
    found = gpu.rerank(queries, docs, candidates, 129)
    return aw.Result(found.scores[:, :k], found.ids[:, :k])


@METRICS
@pytest.mark.parametrize(
    ("sketch", "dim", "width"), [(True, 400, None), (False, 400, None), (True, 300, 245)]
)
def test_exact_gives_the_full_pass_bit_for_bit(metric, sketch, dim, width):
    store, placed, queries, candidates = case(metric, sketch, dim, width)
    queries, candidates = queries[:BATCH], candidates[:BATCH]
    found, expected = (rank(queries, placed, candidates, 5) for rank in (gpu.rerank, full_pass))
    assert_array_equal(found.ids, expected.ids)
    assert_array_equal(found.scores, expected.scores)
    assert_same_ranking(found, aw.rerank(queries, store, candidates, 5))
    assert cost(queries[:1], placed, candidates[:1], 5, None).mean_width < 0.8 * store.width


@SKETCH
def test_exact_finds_a_winner_that_hides_in_the_tail(sketch):
    rows = np.zeros((60, 400), np.float16)
    rows[:, 0], rows[:, 130] = np.linspace(1, 0.9, 60), 0.01
    rows[59, -1] = rows[58, 260] = 0.25
    store = aw.Store.build(rows, adapter=aw.Adapter.identity(400), sketch=sketch)
    found = gpu.rerank(np.ones((1, 400), np.float32), gpu.place(store), [np.arange(60)], 3)
    assert found.ids.tolist() == [[58, 59, 0]]


@SKETCH
def test_exact_parts_rows_that_differ_by_less_than_the_sketch_sees(sketch):
    rng = np.random.default_rng(1)
    rows = np.tile(rng.standard_normal(256).astype(np.float16), (100, 1))
    rows[:, 124:] = 0
    rows[:90] += (2e-3 * rng.standard_normal((90, 256)) * (rows[:90] != 0)).astype(np.float16)
    store = aw.Store.build(rows, adapter=aw.Adapter.identity(256), sketch=sketch)
    queries, candidates = rng.standard_normal((2, 256), np.float32), np.tile(np.r_[:100], (2, 1))
    placed = gpu.place(store)
    found, expected = (rank(queries, placed, candidates, 6) for rank in (gpu.rerank, full_pass))
    assert_array_equal(found.ids, expected.ids)


@METRICS
@pytest.mark.parametrize("size", [1e-30, 1e25])
def test_the_size_of_a_query_does_not_matter(metric, size):
    store, placed, queries, candidates = case(metric)
    found = gpu.rerank(queries[:1] * np.float32(size), placed, candidates[:1], 3)
    expected = aw.rerank(queries[:1], store, candidates[:1], 3)
    assert_array_equal(found.ids, expected.ids)
    assert_allclose(found.scores, expected.scores * (size if metric == "ip" else 1), rtol=1e-5)


@METRICS
@pytest.mark.parametrize(
    ("sketch", "widths"), [(True, (124, 372)), (True, (33, 100)), (False, (64, 128))]
)
def test_a_cascade_keeps_whom_the_cpu_keeps(metric, sketch, widths):
    store, placed, queries, candidates = case(metric, sketch)
    plan = aw.Cascade(store._space, 5, 0.9, widths, (0.02, 0.05))
    exact, lossy = (aw.rerank(queries, store, candidates, 5, plan=p).ids for p in (None, plan))
    asked = np.argsort((exact == lossy).all(axis=1), kind="stable")[:BATCH]  # the losers first
    assert (exact != lossy)[asked].any()
    queries, candidates = queries[asked], candidates[asked]
    found = gpu.rerank(queries, placed, candidates, 5, plan=plan)
    assert (found.ids == lossy[asked]).all(axis=1).mean() > 0.99
    ours = cost(queries[:1], placed, candidates[:1], 5, plan)
    theirs = aw.explain(queries[:1], store, candidates[:1], 5, plan=plan)
    assert_allclose(ours.mean_width, theirs.mean_width, rtol=0.02)
    assert 0.9 < ours.bytes_read / theirs.bytes_read < 1.02  # the kernel stops gating at k


@cache
def router(metric):
    """Random trees that split each feature near its middle, so that all features count."""
    store, _, queries, candidates = case(metric)
    best = aw.rerank(queries, store, candidates, _core.ROUTER_DEPTH, plan=aw.Prefix(20)).scores
    values, rng = _core.router_features(best), np.random.default_rng(0)
    features = rng.integers(values.shape[1], size=(2, 40, 7), dtype=np.uint8)
    thresholds = np.quantile(values, 0.45, axis=0).astype(np.float32)[features]
    leaves = rng.standard_normal((2, 40, 8), np.float32)
    return aw.Router(store._space, (20, 64, 200), 0.005, 0.0, features, thresholds, leaves)


@METRICS
@pytest.mark.parametrize("k", [4, 150], ids=["in-registers", "sorted"])
def test_a_router_picks_the_cpus_widths(metric, k):
    store, placed, queries, candidates = case(metric)
    plan = router(metric)
    widths = aw.explain(queries, store, candidates, k, plan=plan).mean_width
    asked = np.unique(widths, return_index=True)[1] if INTERPRETED else np.arange(BATCH)
    assert set(widths[asked]) == {20, 64, 200}
    queries, candidates = queries[asked], candidates[asked]
    alike = cost(queries, placed, candidates, k, plan).mean_width == widths[asked]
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
    with pytest.raises(ValueError, match="width=900 does not fit the documents' 400 dimensions"):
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
    query, candidates = np.ones((1, 96), np.float32), np.array([[4, -1, 4, 5, 8]])
    assert [part[0] for part in cost(query, docs, candidates, 2, None)] == [96, 3 * 192]
    assert [part[0] for part in cost(query, docs, candidates, 2, aw.Prefix(33))] == [33, 3 * 128]
    by_column = gpu.place(np.ones((32, 96), np.float16, order="F"))
    assert cost(query, by_column, candidates, 2, aw.Prefix(5)).bytes_read == 5 * 64
