"""Exact() against a full pass, bit for bit, on data that is hard for bounds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from vectors import embeddings, shortlists, top_k, true_scores


def common_mean(rng, x):
    return x + 100 * rng.standard_normal(x.shape[1])


def unequal_norms(rng, x):
    return x * 10 ** rng.uniform(-1.5, 1.5, (len(x), 1))


def signal_in_the_tail(rng, x):
    return x * np.where(np.arange(x.shape[1]) < x.shape[1] - 5, 1e-3, 1)


def zero_columns(rng, x):
    return x * (rng.random(x.shape[1]) < 0.3)


def near_ties(rng, x):
    return x[rng.integers(0, min(3, len(x)), len(x))] + 1e-4 * x


def small_integers(rng, x):
    return np.round(x / 2)


def subnormal_rows(rng, x):
    return x * np.where(np.arange(len(x)) == 0, 1, 1e-6)[:, None]


def parallel_tails(rng, x):
    """Every tail lies along the query's, so the Cauchy-Schwarz bound has no slack."""
    x[:, 124:] = x[0, 124:] * rng.uniform(0.999, 1.001, (len(x), 1))
    x[:, :124] *= 1e-3
    return x


def fast_decay(rng, x):
    return x * 0.97 ** np.arange(x.shape[1])


SHAPES = [
    common_mean,
    unequal_norms,
    signal_in_the_tail,
    zero_columns,
    near_ties,
    small_integers,
    subnormal_rows,
    parallel_tails,
    fast_decay,
]


@settings(max_examples=100)
@given(
    shape=st.sampled_from(SHAPES),
    dim=st.sampled_from([5, 16, 57, 121, 200, 256, 384, 515, 1000]),
    rows=st.sampled_from([3, 70, 400]),
    k=st.sampled_from([1, 3, 10, 33, 100]),
    fitted=st.booleans(),
    query_scale=st.sampled_from([1, 1, 1, 1e-38, 1e-25, 1e13]),
    seed=st.integers(0, 2**32),
)
def test_exact_is_a_full_pass(isa, shape, dim, rows, k, fitted, query_scale, seed):
    rng = np.random.default_rng(seed)
    docs = shape(rng, rng.standard_normal((rows, dim))).astype(np.float32)
    queries = np.concatenate([docs[:3], -docs[:1], rng.standard_normal((3, dim)), 0 * docs[:1]])
    queries = (queries * query_scale).astype(np.float32)
    candidates = rng.integers(-1, rows, (len(queries), 300))
    adapter = aw.Adapter.fit(docs, reflections=min(dim, 40)) if fitted else aw.Adapter.identity(dim)
    for metric in ("ip", "cosine", "l2"):
        found = []
        for sketch in (True, False):
            store = aw.Store.build(docs, adapter=adapter, metric=metric, sketch=sketch)
            found.append(aw.rerank(queries, store, candidates, k))
        # With k at the shortlist's length nothing can be pruned.
        found.append([part[:, :k] for part in aw.rerank(queries, store, candidates, 300)])
        if metric != "cosine":
            found.append(top_k(aw.score(queries, store, candidates), candidates, k))
        # The same rows, once added to a sketch that was fitted on others, and once searched.
        grown = aw.Store.build(
            fast_decay(rng, rng.random(docs.shape)), adapter=adapter, metric=metric
        )
        grown.add(docs, range(rows))
        found.append(aw.rerank(queries, grown, candidates, k))
        assert_array_equal(
            aw.search(queries, grown, k), aw.rerank(queries, store, [range(rows)] * len(queries), k)
        )
        for scores, ids in found[1:]:
            assert_array_equal(found[0].ids, ids)
            assert_array_equal(found[0].scores, scores)


@pytest.mark.parametrize("metric", ["ip", "l2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_scan_drops_no_row_that_belongs(isa, shape, metric):
    rng = np.random.default_rng(0)
    docs = shape(rng, rng.standard_normal((3000, 130))).astype(np.float32)
    store = aw.Store.build(docs, metric=metric, adapter=aw.Adapter.fit(docs, reflections=16))
    queries = np.concatenate([docs[:4], -docs[:1], rng.standard_normal((4, 130))])
    everything = np.tile(np.arange(3000), (9, 1))
    scores, ids = top_k(aw.score(queries, store, everything), everything, 5)
    for count in 1, 9:
        assert_array_equal(aw.search(queries[:count], store, 5), (scores[:count], ids[:count]))


@pytest.mark.parametrize("dim", [1240, 1537, 16384])
def test_wide_rows_whose_last_plane_is_partial(isa, dim):
    rng = np.random.default_rng(0)
    docs = (rng.standard_normal((120, dim)) / np.arange(1, dim + 1) ** 0.3).astype(np.float16)
    store, candidates = aw.Store.build(docs, adapter=aw.Adapter.identity(dim)), [range(120)] * 4
    expected = top_k(aw.score(docs[:4], store, candidates), candidates, 10)
    assert_array_equal(aw.rerank(docs[:4], store, candidates), expected)


@pytest.mark.parametrize("plan", [None, aw.Prefix(50)], ids=["exact", "prefix"])
@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_batch_threads_order_and_preparing_change_no_bit(isa, plan, metric):
    docs, queries = embeddings(queries=300)
    store, candidates = aw.Store.build(docs, metric=metric), shortlists(queries, docs)
    expected = aw.rerank(queries, store, candidates, plan=plan, threads=1)
    singly = [aw.rerank(q, store, c, plan=plan) for q, c in zip(queries, candidates, strict=True)]
    assert_array_equal(np.stack(singly, axis=1), expected)
    assert_array_equal(aw.rerank(queries, store, candidates, plan=plan, threads=5), expected)
    assert_array_equal(aw.rerank(queries, store, candidates[:, ::-1], plan=plan), expected)
    assert_array_equal(aw.rerank(store.prepare(queries), store, candidates, plan=plan), expected)


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_a_fitted_store_agrees_with_float64_on_the_original_vectors(metric):
    docs, queries = embeddings(dim=384)
    candidates = shortlists(queries, docs)
    found = aw.rerank(queries, aw.Store.build(docs, metric=metric), candidates)
    expected, _ = top_k(true_scores(queries, docs, candidates, metric), candidates, 10)
    assert abs(found.scores - expected).max() < 3e-4
    assert abs(true_scores(queries, docs, found.ids, metric) - expected).max() < 3e-4


def test_exact_reads_a_fraction_of_the_bytes():
    docs, queries = embeddings(dim=768)
    candidates = shortlists(queries, docs, 500)
    with_sketch, without = (
        aw.explain(queries, aw.Store.build(docs, sketch=sketch), candidates).bytes_read.mean()
        for sketch in (True, False)
    )
    assert with_sketch < 0.2 * 500 * 768 * 2
    assert with_sketch < without < 0.4 * 500 * 768 * 2


def test_a_sketch_of_noise_is_read_only_where_it_drops_rows():
    docs, queries = np.split(np.random.default_rng(0).standard_normal((6010, 768)), [6000])
    candidates, store = shortlists(queries, docs, 500), aw.Store.build(docs)
    assert aw.explain(queries, store, candidates).bytes_read.max() < 1.1 * 500 * 768 * 2
    assert aw.explain(queries, store).bytes_read.mean() < 0.8 * 6000 * 768 * 2
