import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from vectors import embeddings, shortlists, top_k, true_scores

DOCS, QUERIES = embeddings(5003, 600, 256)
DOCS[4000:4010] = DOCS[:10]  # ties across chunks
STORE = aw.Store.build(DOCS)


def full_pass(queries, store, ids, k, plan=None):
    everything = np.tile(ids, (len(queries), 1))
    return [part[:, :k] for part in aw.rerank(queries, store, everything, len(ids) + k, plan=plan)]


@pytest.mark.parametrize("k", [1, 10, 700, 6000])
@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize("sketch", [True, False])
def test_search_is_a_full_pass(isa, k, metric, sketch):
    store = aw.Store.build(DOCS, adapter=STORE.adapter, metric=metric, sketch=sketch)
    for plan in (None, aw.Prefix(40)):
        expected = full_pass(QUERIES[:7], store, np.arange(len(DOCS)), k, plan)
        assert_array_equal(aw.search(QUERIES[:7], store, k, plan), expected)


@pytest.mark.parametrize("docs", [STORE, DOCS], ids=["store", "matrix"])
def test_search_meets_float64_in_any_batch(docs):
    found = aw.search(QUERIES[:150], docs, threads=3)
    everything = np.tile(np.arange(len(DOCS)), (150, 1))
    expected, _ = top_k(true_scores(QUERIES[:150], DOCS, everything), everything, 10)
    assert abs(true_scores(QUERIES[:150], DOCS, found.ids) - expected).max() < 3e-4
    assert_array_equal(np.stack([aw.search(query, docs) for query in QUERIES[:150]], 1), found)


@pytest.mark.parametrize("share", [0, 0.001, 0.6])
def test_allow_applies_before_ranking(share):
    mask = np.random.default_rng(0).random(len(DOCS)) < share
    ids = np.flatnonzero(mask)
    expected = full_pass(QUERIES[:5], STORE, ids, 10)
    for allow in (mask, ids[::-1], set(ids.tolist()), [*ids, *ids, -1, 10**9]):
        assert_array_equal(aw.search(QUERIES[:5], STORE, allow=allow), expected)


def test_string_ids_and_changes_are_honoured():
    names = [f"doc-{i}" for i in range(2000)]
    store = aw.Store.build(DOCS[:2000], ids=names)
    store.remove(["doc-0"])
    store.add(2 * DOCS[1:2], ids=["new"])
    found = aw.search(DOCS[:2], store, k=2).ids
    assert "doc-0" not in found
    assert found[1].tolist() == ["new", "doc-1"]
    for allow in (["doc-7", "doc-0", "absent"], store.ids == "doc-7"):
        assert aw.search(DOCS[0], store, k=2, allow=allow).ids.tolist() == ["doc-7", None]


def test_an_empty_store_gives_padding():
    assert aw.search(np.ones(8), aw.Store.build(np.ones((0, 8))), k=2).ids.tolist() == [-1, -1]
    assert aw.search(QUERIES[:0], STORE).ids.shape == (0, 10)


def test_a_cascade_fitted_without_candidates_keeps_its_recall():
    plan = aw.Cascade.fit(STORE, QUERIES[:300], recall=0.95)
    found, exact = (aw.search(QUERIES[300:], STORE, plan=p).ids for p in (plan, None))
    assert 0.94 <= recall(found, exact).mean() < 1


def test_bad_arguments():
    sample = QUERIES[:100], shortlists(QUERIES[:100], DOCS, 50)
    for plan in (aw.Cascade.fit(STORE, *sample), aw.Router.fit(STORE, *sample)):
        with pytest.raises(ValueError, match="fitted on shortlists"):
            aw.search(QUERIES[0], STORE, plan=plan)
    with pytest.raises(ValueError, match="mask of 3 values but there are 5003 documents"):
        aw.search(QUERIES[0], STORE, allow=[True, False, True])
    with pytest.raises(ValueError, match=r"allow has shape \(1, 2\)"):
        aw.search(QUERIES[0], STORE, allow=[[1, 2]])
    with pytest.raises(ValueError, match=r"pass allow.astype\(bool\) for a mask"):
        aw.search(QUERIES[0], STORE, allow=(np.arange(len(DOCS)) > 100).astype(np.uint8))
