import pickle
from dataclasses import replace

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
    assert np.mean(recalls) < target + (1 - target) / 2 + 0.005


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
    plan = replace(PLAN, widths=(40,), factors=(0.1,), planes=(), plane_factors=())
    queries, rows, candidates = STORE.prepare(QUERIES[:50]).values, STORE.vectors(), CANDIDATES[:50]
    partial = true_scores(queries[:, :40], rows[:, :40], candidates)
    tails = [np.linalg.norm(x[:, 40:].astype(float), axis=1) for x in (queries, rows)]
    margin = partial + 0.1 * tails[0][:, None] * tails[1][candidates] - np.sort(partial)[:, [-10]]
    widths = aw.explain(QUERIES[:50], STORE, candidates, plan=plan).mean_width
    survivors = np.round((widths - 40) / (384 - 40) * 100)
    assert ((margin >= 0).sum(1) <= survivors).all()
    assert (survivors <= (margin >= -1e-3).sum(1)).all()


def test_order_repeats_threads_and_pickling_change_no_bit():
    expected = aw.rerank(QUERIES, STORE, CANDIDATES, plan=PLAN, threads=1)
    repeated = np.concatenate([CANDIDATES[:, ::-1], expected.ids[:, :3].repeat(6, axis=1)], axis=1)
    plan = pickle.loads(pickle.dumps(PLAN))
    assert_array_equal(aw.rerank(QUERIES, STORE, repeated, plan=plan, threads=3), expected)


def test_one_long_list_does_not_pad_the_sample():
    lists = [np.arange(3000).repeat(20), *CANDIDATES[1:400]]
    for fit in aw.Cascade.fit, aw.Router.fit:
        with pytest.warns(UserWarning, match="1 unusually long shortlists are cut"):
            fit(STORE, QUERIES[:400], lists)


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


def grown(rows):
    store = aw.Store.build(DOCS, adapter=STORE.adapter)
    store.add(DOCS[:rows] * 0.9)
    return store


@pytest.mark.parametrize(
    ("docs", "k", "reason"),
    [
        (STORE, 5, "recall holds at k=10"),
        (DOCS, 10, "not a plain matrix"),
        (STORE.refit(adapter=aw.Adapter.fit(DOCS[:500])), 10, "fitted with adapter"),
        (aw.Store.build(DOCS, adapter=STORE.adapter, width=300), 10, "width 384 but the store has"),
        (aw.Store.build(DOCS, adapter=STORE.adapter, metric="cosine"), 10, "metric 'ip' but"),
        (aw.Store.build(DOCS[::-1] * 2, adapter=STORE.adapter), 10, "another sketch"),
        (grown(601), 10, "changed since this Cascade saw 3000 rows"),
    ],
)
def test_a_call_that_the_sample_cannot_vouch_for_is_exact(docs, k, reason):
    call = QUERIES[:200], docs, CANDIDATES[:200], k
    assert_array_equal(aw.rerank(*call, plan=PLAN), aw.rerank(*call))
    cost = aw.explain(*call, plan=PLAN)
    assert cost.as_exact.all() and reason in cost.reason


def test_each_query_is_vouched_for_by_its_own_depth():
    deep = shortlists(QUERIES[:4], DOCS, 500)
    lists = [deep[0], deep[1, :100], deep[2, :20], deep[3, :60]]
    cost = aw.explain(QUERIES[:4], STORE, lists, plan=PLAN)
    assert cost.as_exact.tolist() == [True, False, True, False]
    assert "vouches for 50 to 120 candidates" in cost.reason
    assert not aw.explain(QUERIES[:4], STORE, CANDIDATES[:4], plan=PLAN).reason


@pytest.mark.parametrize("depth", [30, 50, 100, 120, 500])
@pytest.mark.parametrize("thinned", [False, True])
def test_the_recall_holds_at_any_depth(depth, thinned):
    lists = shortlists(QUERIES[400:], DOCS, max(depth, 100) if thinned else depth)[:, :depth]
    found, exact = (aw.rerank(QUERIES[400:], STORE, lists, plan=plan).ids for plan in (PLAN, None))
    assert recall(found, exact).mean() >= 0.95


def test_a_plan_keeps_to_the_job_that_it_was_fitted_for():
    for_search, queries = aw.Cascade.fit(STORE, QUERIES[:400], recall=0.9), QUERIES[400:600]
    assert (
        "fitted for search"
        in aw.explain(queries, STORE, CANDIDATES[400:600], plan=for_search).reason
    )
    assert not aw.explain(queries[:2], STORE, plan=for_search).as_exact.any()
    assert "fitted on shortlists" in aw.explain(queries[:2], STORE, plan=PLAN).reason
    router = aw.Router.fit(STORE, QUERIES[:100], CANDIDATES[:100])
    for plan, options in (
        (PLAN, {}),
        (router, {}),
        (for_search, {"allow": np.arange(1500)}),
        (for_search, {"exclude": np.arange(400, 600)[:, None]}),
    ):
        assert_array_equal(
            aw.search(queries, STORE, plan=plan, **options), aw.search(queries, STORE, **options)
        )


@pytest.mark.parametrize("start", [100, 3000])
@pytest.mark.parametrize("sketch", [True, False])
def test_the_recall_holds_as_the_store_grows(start, sketch):
    docs, queries = embeddings(9000, 900, 192)
    store = aw.Store.build(docs[:start], sketch=sketch)
    store.plans["fast"] = aw.Cascade.fit(store, queries[:400], recall=0.95)
    for size in start * 11 // 10, 2 * start, 9000:
        store.add(docs[len(store) : size])
        found, exact = (aw.search(queries[400:], store, plan=plan).ids for plan in ("fast", None))
        assert recall(found, exact).mean() >= 0.95
        vouched = size == start * 11 // 10
        assert ("plans['fast'] runs as Exact" not in str(store.drift())) == vouched


@pytest.mark.parametrize(
    ("queries", "candidates"),
    [
        (QUERIES[:400], CANDIDATES[:400, :10]),
        (QUERIES[:400], np.pad(CANDIDATES[:400, :10], ((0, 0), (0, 90)), constant_values=-1)),
        (QUERIES[:400], CANDIDATES[:400, :10].repeat(10, axis=1)),
        (QUERIES[:5].repeat(80, axis=0), CANDIDATES[:5].repeat(80, axis=0)),
        (QUERIES[:5].repeat(80, axis=0) + 1e-6 * QUERIES[:400], CANDIDATES[:5].repeat(80, axis=0)),
        (0 * QUERIES[:400], CANDIDATES[:400]),
    ],
    ids=["lists of k", "padded", "repeated ids", "repeated queries", "jittered", "zero queries"],
)
def test_a_sample_that_could_not_show_a_loss_vouches_for_nothing(queries, candidates):
    plan = aw.Cascade.fit(STORE, queries, candidates)
    assert_array_equal(
        aw.rerank(QUERIES, STORE, CANDIDATES, plan=plan), aw.rerank(QUERIES, STORE, CANDIDATES)
    )
    assert "could show a loss" in aw.explain(QUERIES, STORE, CANDIDATES, plan=plan).reason


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize("searching", [True, False])
def test_documents_that_find_themselves_vouch_for_nothing(metric, searching):
    store = aw.Store.build(DOCS, metric=metric)
    lists = None if searching else aw.search(DOCS[:300], store, 100).ids
    assert aw.Cascade.fit(store, DOCS[:300], lists, k=1).evidence is None
    assert aw.Cascade.fit(store, DOCS[:300], lists, k=10).evidence is not None
    assert aw.Cascade.fit(store, QUERIES[:300], lists, k=1).evidence is not None


@pytest.mark.parametrize("metric", ["ip", "l2"])
@pytest.mark.parametrize("sketch", [True, False])
def test_rows_that_the_sample_never_saw_are_ranked_exactly(metric, sketch, tmp_path):
    store = aw.Store.build(DOCS, metric=metric, sketch=sketch)
    sample, queries, old = QUERIES[:300], QUERIES[300:600], np.arange(len(DOCS))
    scan = aw.Cascade.fit(store, sample, recall=0.8)
    fast = aw.Cascade.fit(store, sample, CANDIDATES[:300], recall=0.8)
    lists = CANDIDATES[300:600]
    searched, reranked = (
        aw.search(queries, store, plan=scan),
        aw.rerank(queries, store, lists, plan=fast),
    )
    # These score highly for the coordinates that a gate does not read.
    unread = store.prepare(queries).values * (np.arange(384) >= 150)
    new = store.add(store.adapter.restore(unread) * 3 + DOCS[lists[:, 3]])
    assert not aw.explain(queries[:2], store, plan=scan).as_exact.any()

    def check(found, among_old, among_new):
        pooled = np.hstack([among_old.ids, among_new])
        assert_array_equal(found, aw.rerank(queries, store, pooled))
        assert np.isin(found.ids, new).any()

    everyone, own = np.tile(new, (300, 1)), new[:, None]
    store.save(tmp_path)
    for served in store, aw.Store.open(tmp_path, rows="disk"):
        check(aw.search(queries, served, plan=scan), searched, everyone)
        check(
            aw.search(queries, served, plan=scan, allow=[*old, *new[::2]]),
            searched,
            everyone[:, ::2],
        )
        check(aw.rerank(queries, served, np.hstack([own, lists]), plan=fast), reranked, own)
    mostly_new = np.hstack([everyone[:, :80], lists[:, :20]])
    assert aw.explain(queries, store, mostly_new, plan=fast).as_exact.all()
    assert_array_equal(
        aw.rerank(queries, store, mostly_new, plan=fast), aw.rerank(queries, store, mostly_new)
    )


@pytest.mark.parametrize("change", ["refit", "delete", "rebuild"])
def test_a_named_plan_never_starts_raising_in_a_worker(change, tmp_path):
    writer = aw.Store.build(DOCS, adapter=STORE.adapter, path=tmp_path)
    writer.plans.update(fast=PLAN, routed=aw.Router.fit(writer, QUERIES[:99], CANDIDATES[:99]))
    writer.save()
    worker = aw.Store.open(tmp_path)
    if change == "refit":
        writer.refit(adapter=aw.Adapter.fit(DOCS[:999]), path=tmp_path)
    elif change == "delete":
        writer.plans.clear()
        writer.save()
    else:
        aw.Store.build(DOCS, path=tmp_path)
    assert worker.refresh()
    call = QUERIES[:50], worker, CANDIDATES[:50]
    for name in "fast", "routed":
        assert_array_equal(aw.rerank(*call, plan=name), aw.rerank(*call))
        assert aw.explain(*call, plan=name).as_exact.all()
    with pytest.raises(ValueError, match="plan='typo' is not among"):
        aw.rerank(*call, plan="typo")


def test_a_search_of_noise_does_not_start_with_a_gate_that_most_rows_pass():
    rows = np.random.default_rng(0).standard_normal((40_400, 768), np.float32)
    store, sample, queries = aw.Store.build(rows[400:]), rows[:300], rows[300:400]
    plan = aw.Cascade.fit(store, sample, recall=0.95)
    assert plan.planes[0] > 2
    found, best = aw.search(queries, store, plan=plan), aw.search(queries, store)
    assert recall(found.ids, best.ids).mean() > 0.93
