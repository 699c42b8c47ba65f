"""What every kind of store must do alike, against float64 and against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from backends import KERNELS, Kernels
from vectors import embeddings, shortlists, top_k, true_scores

DOCS, QUERIES = embeddings(400, 300, 200)
LISTS = shortlists(QUERIES, DOCS, 100)
EVERY_ROW = np.tile(np.arange(400), (3, 1))
NAMES = np.array([f"doc {number}" for number in range(400)], object)
CASES = {"ip": None, "cosine": NAMES, "l2": np.arange(400) * 7 + 2**40}


@pytest.fixture(scope="module")
def ray():
    ray = pytest.importorskip("ray")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        yield
        ray.shutdown()


@pytest.fixture(scope="module", params=CASES)
def home(request, tmp_path_factory):
    options = {"metric": request.param, "ids": CASES[request.param]}
    return aw.Store.build(DOCS, path=tmp_path_factory.mktemp("store"), **options)


@pytest.fixture(
    scope="module", params=["memory", "disk", "sharded", pytest.param("triton", marks=KERNELS)]
)
def store(request, home):
    if request.param == "sharded":
        from adawidth_fast.distributed import ShardedStore

        request.getfixturevalue("ray")
        with ShardedStore.build(DOCS, 2, metric=home.metric, ids=CASES[home.metric]) as sharded:
            yield sharded
    elif request.param == "triton":
        yield Kernels("store").place(home)
    else:
        yield aw.Store.open(home.path, rows=request.param)


def assert_best(found, store, rows, k):
    """`found` has the first three queries' best k of their `rows`."""
    scores, best = top_k(true_scores(QUERIES[:3], DOCS, rows, store.metric), rows, k)
    padding = None if store.id_kind == "strings" else -1
    assert_array_equal(found.ids, np.where(best < 0, padding, store.ids[best]))
    assert_allclose(found.scores, scores, atol=1e-4)


def test_it_describes_itself(store, home):
    for name in "dim", "width", "metric", "id_kind":
        assert getattr(store, name) == getattr(home, name)
    assert len(store) == 400 and store.ids.tolist() == home.ids.tolist()
    assert store.ids[7] in store and not any(doc in store for doc in (401, "401", -1, None, [0]))
    assert store.adapter.fingerprint == home.adapter.fingerprint and not store.plans


def test_rerank_and_search_meet_float64(store, home):
    for queries in QUERIES[:3], store.prepare(QUERIES[:3]), home.prepare(QUERIES[:3]):
        assert_best(aw.rerank(queries, store, store.ids[LISTS[:3]], 5), store, LISTS[:3], 5)
    assert_best(aw.search(QUERIES[:3], store, 5), store, EVERY_ROW, 5)


def test_filters_apply_before_ranking(store):
    thirds = [store.subset(store.ids[start::3]) for start in (0, 1)]
    assert_best(aw.search(QUERIES[:3], store, 5, allow=thirds[1]), store, EVERY_ROW[:, 1::3], 5)
    own = np.where(EVERY_ROW % 3 == [[0], [1], [0]], EVERY_ROW, -1)
    allow = [thirds[0], thirds[1], thirds[0]]
    assert_best(aw.search(QUERIES[:3], store, 5, allow=allow), store, own, 5)
    exclude = [store.ids[[0, 3]], store.ids[:390], []]
    own[0, [0, 3]], own[1, :390] = -1, -1
    assert_best(aw.search(QUERIES[:3], store, 5, allow=allow, exclude=exclude), store, own, 5)

    scores, ids = aw.search(QUERIES[:3], store, 100, allow=allow, exclude=exclude)
    least = float(scores[0, 20] + scores[0, 21]) / 2
    found = aw.range_search(QUERIES[:3], store, least, allow=allow, exclude=exclude)
    assert np.diff(found.offsets).tolist() == (scores >= least).sum(1).tolist()
    assert found.ids.tolist() == ids[scores >= least].tolist()


def test_a_plan_keeps_its_promise_wherever_it_was_fitted(store, home, request):
    sample = QUERIES[:200], home.ids[LISTS[:200]]
    plan = aw.Cascade.fit(store, *sample, recall=0.9)
    unseen = QUERIES[200:], home, home.ids[LISTS[200:]]
    assert not aw.explain(*unseen, plan=plan).as_exact.any()
    assert recall(aw.rerank(*unseen, plan=plan).ids, aw.rerank(*unseen).ids).mean() >= 0.9

    count = 10 if "triton" in request.node.name else 100  # the interpreter is slow
    call = QUERIES[200:][:count], store, home.ids[LISTS[200:][:count]]
    plan = aw.Cascade.fit(home, *sample, recall=0.9)
    assert recall(aw.rerank(*call, plan=plan).ids, aw.rerank(*call).ids).mean() >= 0.9
    lists = [home.ids[LISTS[0]], home.ids]
    assert aw.explain(QUERIES[:2], store, lists, plan=plan).as_exact.tolist() == [False, True]


def test_errors_are_the_same(store, home):
    unknown = "nobody" if store.id_kind == "strings" else 401
    for queries, candidates in (
        (QUERIES[:2], [[home.ids[0]], [home.ids[1], unknown]]),
        (QUERIES[:2], [[home.ids[0]]] * 3),
        (QUERIES[:1, :9], [[home.ids[0]]]),
        (QUERIES[0] * np.nan, home.ids[:1]),
    ):
        with pytest.raises((IndexError, ValueError)) as expected:
            aw.rerank(queries, home, candidates)
        with pytest.raises(expected.type) as found:
            aw.rerank(queries, store, candidates)
        assert str(found.value) == str(expected.value)
    hits = aw.rerank(QUERIES[0], store, [unknown, home.ids[4]], 1, missing="skip")
    assert hits.ids.tolist() == [home.ids[4]]
