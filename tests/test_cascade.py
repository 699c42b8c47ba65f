import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from vectors import embeddings, shortlists, true_scores

DOCS, QUERIES = embeddings(3000, 1200, 384)
CANDIDATES = shortlists(QUERIES, DOCS, 100)
STORE = aw.Store.build(DOCS)
PLAN = aw.Cascade.fit(STORE, QUERIES[:400], CANDIDATES[:400], recall=0.95)


@pytest.mark.parametrize("target", [0.9, 0.95, 0.99])
@pytest.mark.parametrize("sketch", [True, False])
def test_mean_recall_over_random_splits_meets_the_target(target, sketch):
    store = aw.Store.build(DOCS, adapter=STORE.adapter, sketch=sketch, metric="cosine")
    queries, rng, recalls = store.prepare(QUERIES), np.random.default_rng(0), []
    exact = aw.rerank(queries, store, CANDIDATES).ids
    for _ in range(20):
        fit, test = np.split(rng.permutation(len(QUERIES)), [200])
        plan = aw.Cascade.fit(store, queries[fit], CANDIDATES[fit], recall=target)
        found = aw.rerank(queries[test], store, CANDIDATES[test], plan=plan)
        recalls.append(recall(found.ids, exact[test]).mean())
    assert np.mean(recalls) >= target
    assert np.mean(recalls) < target + 0.02 or plan.factors[0] < 0.001  # no margin left to give up


def test_survivors_get_the_exact_plans_scores_for_fewer_bytes():
    found = aw.rerank(QUERIES, STORE, CANDIDATES, plan=PLAN)
    assert_array_equal(found.scores, aw.score(QUERIES, STORE, found.ids))
    fast, exact = (aw.explain(QUERIES, STORE, CANDIDATES, plan=plan) for plan in (PLAN, None))
    assert fast.bytes_read.mean() < exact.bytes_read.mean()


def test_a_flat_spectrum_costs_no_more_bytes_than_the_exact_plan():
    docs, queries = np.split(np.random.default_rng(0).standard_normal((1400, 512)), [1000])
    store, candidates = aw.Store.build(docs), shortlists(queries, docs, 200)
    plan = aw.Cascade.fit(store, queries[:300], candidates[:300], recall=0.95)
    unseen = queries[300:], store, candidates[300:]
    assert aw.explain(*unseen, plan=plan).bytes_read.sum() < aw.explain(*unseen).bytes_read.sum()
    assert recall(aw.rerank(*unseen, plan=plan).ids, aw.rerank(*unseen).ids).mean() > 0.94


def test_the_gate_is_the_documented_rule(isa):
    plan = aw.Cascade(STORE._space, 10, 0.9, (40,), (0.1,))
    queries, rows, candidates = STORE.prepare(QUERIES[:50]).values, STORE.vectors(), CANDIDATES[:50]
    partial = true_scores(queries[:, :40], rows[:, :40], candidates)
    tails = [np.linalg.norm(x[:, 40:].astype(float), axis=1) for x in (queries, rows)]
    margin = partial + 0.1 * tails[0][:, None] * tails[1][candidates] - np.sort(partial)[:, [-10]]
    widths = aw.explain(QUERIES[:50], STORE, candidates, plan=plan).mean_width
    survivors = np.round((widths - 40) / (384 - 40) * 100)
    assert ((margin >= 0).sum(1) <= survivors).all()
    assert (survivors <= (margin >= -1e-4).sum(1)).all()


def test_order_repeats_threads_and_pickling_change_no_bit():
    expected = aw.rerank(QUERIES, STORE, CANDIDATES, plan=PLAN, threads=1)
    repeated = np.concatenate([CANDIDATES[:, ::-1], expected.ids[:, :3].repeat(9, axis=1)], axis=1)
    plan = pickle.loads(pickle.dumps(PLAN))
    assert_array_equal(aw.rerank(QUERIES, STORE, repeated, plan=plan, threads=3), expected)


def test_short_shortlists_come_back_whole():
    few = CANDIDATES[:5, :7]
    expected = aw.rerank(QUERIES[:5], STORE, few)
    assert_array_equal(aw.rerank(QUERIES[:5], STORE, few, plan=PLAN), expected)


def test_rows_that_defeat_every_margin_fall_back_to_exact():
    rng = np.random.default_rng(0)
    docs = np.zeros((40, 64))
    docs[:20, 0], docs[:20, -1], docs[20:, 0] = 1, -10, rng.uniform(0.1, 0.2, 20)
    store = aw.Store.build(docs, adapter=aw.Adapter.identity(64))
    queries, candidates = np.ones((100, 64)), np.tile(np.arange(40), (100, 1))
    plan = aw.Cascade.fit(store, queries, candidates)
    assert (aw.rerank(queries, store, candidates, plan=plan).ids >= 20).all()


def test_string_ids_calibrate_alike():
    names = np.array([f"doc-{i}" for i in range(len(DOCS))])
    named = aw.Store.build(DOCS, adapter=STORE.adapter, ids=names)
    assert aw.Cascade.fit(named, QUERIES[:400], names[CANDIDATES[:400]], recall=0.95) == PLAN


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 0.999}, "needs at least 999 queries with candidates, but there are 99"),
        ({"recall": 1}, r"or use Exact\(\)"),
        ({"recall": float("nan")}, "recall=nan is out of range"),
        ({"widths": (64, 32)}, "must ascend"),
        ({"widths": (400,)}, "width=400 exceeds"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        aw.Cascade.fit(STORE, QUERIES[:99], CANDIDATES[:99], **options)


def test_queries_without_candidates_do_not_count():
    assert aw.Cascade.fit(STORE, QUERIES[:99], CANDIDATES[:99]).recall == 0.99
    for count in (0, 200):
        with pytest.raises(
            ValueError, match="at least 99 queries with candidates, but there are 0"
        ):
            aw.Cascade.fit(STORE, QUERIES[:count], np.full((count, 5), -1))


@pytest.mark.parametrize(
    ("docs", "k", "message"),
    [
        (STORE, 5, "recall holds at k=10"),
        (DOCS, 10, "not a plain matrix"),
        (aw.Store.build(DOCS[:500]), 10, "fitted with adapter"),
        (aw.Store.build(DOCS, adapter=STORE.adapter, width=300), 10, "width 384 but the store has"),
        (aw.Store.build(DOCS, adapter=STORE.adapter, metric="cosine"), 10, "metric 'ip' but"),
    ],
)
def test_a_plan_refuses_what_it_was_not_fitted_for(docs, k, message):
    with pytest.raises(ValueError, match=message):
        aw.rerank(QUERIES[0], docs, [0], k, plan=PLAN)
