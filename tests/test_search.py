import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.ids import rows_to_remove
from vectors import embeddings, top_k, true_scores

DOCS, QUERIES = embeddings(5003, 600, 256)
DOCS[4000:4010] = DOCS[:10]  # ties across chunks
STORE = aw.Store.build(DOCS)


def full_pass(queries, store, ids, k, plan=None):
    everything = np.tile(ids, (len(queries), 1))
    return [part[:, :k] for part in aw.rerank(queries, store, everything, len(ids) + k, plan=plan)]


@pytest.mark.parametrize("k", [1, 10, 700, 6000])
@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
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
    for allow in (["doc-7", "doc-0", "absent"], store.subset(["doc-7", "doc-0"])):
        assert aw.search(DOCS[0], store, k=2, allow=allow).ids.tolist() == ["doc-7", None]


def test_an_empty_store_gives_padding():
    assert aw.search(np.ones(8), aw.Store.build(np.ones((0, 8))), k=2).ids.tolist() == [-1, -1]
    assert aw.search(QUERIES[:0], STORE).ids.shape == (0, 10)


def test_many_chunks_tiles_and_passes_change_no_bit(isa):
    docs, queries = embeddings(40_000, 1100, 48)
    store = aw.Store.build(docs[:30_001])
    store.add(docs[30_001:])
    store.remove(np.arange(0, 40_000, 7))
    found = aw.search(queries, store, threads=3)
    assert_array_equal(
        [part[::100] for part in found], full_pass(queries[::100], store, store.ids, 10)
    )
    plan = aw.Cascade.fit(store, queries[:200], recall=0.9)
    found = aw.search(queries, store, plan=plan, threads=3)
    for count, threads in (1, 1), (1, 4), (5, 2), (130, 1):
        few = aw.search(queries[:count], store, plan=plan, threads=threads)
        assert_array_equal(few, [part[:count] for part in found])


def test_a_cascade_whose_gate_lets_everything_through_is_exact():
    docs, queries = embeddings(20_000, 100, 48)
    docs[1000:19_000] = docs[0]
    store = aw.Store.build(docs)
    plan = aw.Cascade.fit(store, queries, recall=0.8)
    assert plan.planes and aw.search(docs[0], store, plan=plan).ids.tolist() == [
        0,
        *range(1000, 1009),
    ]


def test_a_cascade_fitted_without_candidates_keeps_its_recall():
    plan = aw.Cascade.fit(STORE, QUERIES[:300], recall=0.95)
    found, exact = (aw.search(QUERIES[300:], STORE, plan=p).ids for p in (plan, None))
    assert 0.95 <= recall(found, exact).mean() < 0.98


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize("kind", ["store", "no sketch", "matrix"])
def test_a_range_is_every_row_from_a_score_up(isa, kind, metric):
    options = {"adapter": STORE.adapter, "metric": metric, "sketch": kind == "store"}
    docs = DOCS if kind == "matrix" else aw.Store.build(DOCS, **options)
    scores, ids = aw.search(QUERIES[:9], docs, len(DOCS), metric=metric)
    for least in scores[3, 40], np.inf, -np.inf:
        found = aw.range_search(QUERIES[:9], docs, float(least), metric=metric)
        assert np.diff(found.offsets).tolist() == (scores >= least).sum(1).tolist()
        assert_array_equal(found.scores, scores[scores >= least])
        assert_array_equal(found.ids, ids[scores >= least])


def test_a_range_that_is_too_large_is_refused():
    assert len(aw.range_search(QUERIES[:2], STORE, -2, max_results=10_006).ids) == 10_006
    each = [STORE.subset(range(5003)) for _ in range(2)]
    for allow in None, each:
        with pytest.raises(ValueError, match="min_score=-2 gives more than max_results=10005"):
            aw.range_search(QUERIES[:2], STORE, -2, allow=allow, max_results=10_005)
    with pytest.raises(ValueError, match="min_score=nan"):
        aw.range_search(QUERIES[0], STORE, np.nan)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"exclude has shape \(2,\) but there are 2 queries"):
        aw.search(QUERIES[:2], STORE, exclude=[1, 2])
    with pytest.raises(ValueError, match="allow has 1 subsets but there are 2 queries"):
        aw.search(QUERIES[:2], STORE, allow=[STORE.subset([1])])
    with pytest.raises(TypeError, match=r"allow\[1\] is None"):
        aw.search(QUERIES[:2], STORE, allow=[STORE.subset([1]), None])
    with pytest.raises(ValueError, match="mask of 3 values but there are 5003 documents"):
        aw.search(QUERIES[0], STORE, allow=[True, False, True])
    with pytest.raises(ValueError, match=r"allow has shape \(1, 2\)"):
        aw.search(QUERIES[0], STORE, allow=[[1, 2]])
    with pytest.raises(ValueError, match=r"pass allow.astype\(bool\) for a mask"):
        aw.search(QUERIES[0], STORE, allow=(np.arange(len(DOCS)) > 100).astype(np.uint8))


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    ("form", "stranger"),
    [
        (list, np.nan),
        (pd.Series, np.nan),
        (pd.Series, None),
        (lambda mask: pd.Series(mask, dtype="boolean"), pd.NA),
        (pl.Series, None),
        (pa.array, None),
        (list, 5),
        (lambda mask: np.ma.array([True] * 4, mask=[value is None for value in mask]), None),
    ],
)
def test_a_mask_holds_only_booleans(form, stranger, place):
    mask = [True, False, False, True]
    mask[place] = stranger
    with pytest.raises(TypeError, match=rf"allow\[{place}\] is|masked array|is False but"):
        aw.search(QUERIES[0], DOCS[:4], allow=form(mask))


def test_a_mapping_to_booleans_does_not_allow_its_keys():
    with pytest.raises(TypeError, match="allow maps ids to booleans"):
        aw.search(QUERIES[0], STORE, allow={2: False, 3: True})


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, torch.from_numpy])
def test_a_mask_of_numbers_is_not_taken_for_ids(form):
    for mask in np.uint8([0, 0, 1, 0]), np.zeros(len(DOCS), np.uint8):
        for call in (
            lambda ids: aw.search(QUERIES[0], STORE, allow=form(ids)),
            lambda ids: aw.search(QUERIES[0], STORE, exclude=form(ids)),
            lambda ids: aw.search(QUERIES[:2], STORE, exclude=form(np.stack([ids, ids]))),
            lambda ids: STORE.subset(form(ids)),
            lambda ids: rows_to_remove(form(ids), STORE.backend.catalog, False),
        ):
            with pytest.raises(ValueError, match="all 0 or 1, so it may be a mask"):
                call(mask)


def test_a_repeated_id_is_not_taken_for_a_mask():
    ones = STORE.subset([1, 1, 1])
    for docs, allow in (STORE, [1, 1, 1]), (STORE, ones), (DOCS[:3], ones):
        assert aw.search(QUERIES[0], docs, 2, allow=allow).ids.tolist() == [1, -1]
    found = aw.search(QUERIES[:2], DOCS[:2], 1, exclude=[[0, 0, 0], [1, 1, 1]])
    assert found.ids.tolist() == [[1], [0]]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_sets_and_subsets_come_in_any_sequence(form):
    found = aw.search(QUERIES[:2], STORE, 2, allow=form([STORE.subset([2]), STORE.subset([3])]))
    assert found.ids.tolist() == [[2, -1], [3, -1]]
    found = aw.search(QUERIES[:2], DOCS[:2], 2, exclude=form([{0}, frozenset([1])]))
    assert found.ids.tolist() == [[1, -1], [0, -1]]
    assert aw.search(QUERIES[0], DOCS[:2], 2, exclude={0}).ids.tolist() == [1, -1]
    with pytest.raises(ValueError, match=r"a list with a store.subset\(ids\) for each query"):
        aw.search(QUERIES[:2], STORE, allow=form([{2}, {3}]))
    with pytest.raises(TypeError, match=r"exclude\[0\] is a Subset; pass a list of ids"):
        aw.search(QUERIES[:2], STORE, exclude=form([STORE.subset([2])] * 2))
