import gc
import pickle
import weakref

import faiss
import numpy as np
import pytest
import torch

import adawidth_fast as aw
from adawidth_fast.integrations.faiss import RefinedIndex, store_from_index
from vectors import embeddings

UNIT_DOCS, QUERIES = embeddings(docs=700, queries=20, dim=64)
# Of unequal length, so that no two metrics rank alike.
DOCS = UNIT_DOCS * np.random.default_rng(0).uniform(0.5, 1.5, (700, 1)).astype(np.float32)
IDS = np.random.default_rng(0).permutation(10**6)[: len(DOCS)]
IP, L2 = faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2
FP16 = 1e-3

both_metrics = pytest.mark.parametrize("metric", [IP, L2], ids=["ip", "l2"])


def trained(description, metric=IP):
    index = faiss.index_factory(64, description, metric)
    index.train(DOCS)
    if "IVF" in description:
        faiss.extract_index_ivf(index).nprobe = 8
    return index


def filled(description, metric=IP, **options):
    index = RefinedIndex(trained(description, metric), **options)
    index.add_with_ids(DOCS, IDS) if "IDMap" in description else index.add(DOCS)
    return index


def true_distances(docs, metric, queries=QUERIES):
    queries, docs = queries.astype(np.float64), docs.astype(np.float64)
    return queries @ docs.T if metric == IP else np.square(queries[:, None] - docs).sum(axis=2)


def assert_holds(index, docs, ids, metric):
    """Searched in full, the index gives what float64 does for these vectors under these ids."""
    index.k_factor = len(docs)
    distances, found = index.search(QUERIES, 5)
    truth, places = true_distances(docs, metric), {doc: place for place, doc in enumerate(ids)}
    best = np.sort(truth)[:, :5] if metric == L2 else np.sort(truth)[:, :-6:-1]
    np.testing.assert_allclose(distances, best, atol=FP16)
    rows = np.vectorize(places.__getitem__)(found)
    np.testing.assert_allclose(np.take_along_axis(truth, rows, 1), best, atol=FP16)
    np.testing.assert_allclose(index.reconstruct_batch(ids), docs, atol=FP16)


@both_metrics
@pytest.mark.parametrize(("k", "k_factor"), [(10, 4), (3, 1.5), (10, 2.3), (5, 60)])
def test_it_stands_in_for_index_refine_flat(metric, k, k_factor):
    base = faiss.index_factory(64, "IVF8,PQ16x4fs", metric)
    ours = RefinedIndex(base, k_factor=k_factor)
    ours.train(DOCS)
    theirs = faiss.IndexRefineFlat(copy := faiss.clone_index(base))
    theirs.k_factor, base.nprobe, copy.nprobe = k_factor, 3, 3
    for part in (DOCS[:0], DOCS[:2], DOCS[2:500], DOCS[500:]):  # the first two leave padding
        ours.add(part)
        theirs.add(part)
        for queries in (QUERIES, QUERIES[:1]):
            (distances, ids), (expected, their_ids) = (i.search(queries, k) for i in (ours, theirs))
            assert (distances.dtype, ids.dtype) == (expected.dtype, their_ids.dtype)
            np.testing.assert_allclose(distances, expected, atol=FP16)
            assert (ids == their_ids).mean() > 0.97  # fp16 may swap a near-tie
    assert (ours.ntotal, ours.d, ours.metric_type) == (700, 64, metric)
    np.testing.assert_allclose(ours.reconstruct(7), theirs.reconstruct(7), atol=FP16)
    np.testing.assert_allclose(ours.reconstruct_n(690), DOCS[690:], atol=FP16)
    assert ours.search(QUERIES[:0], k).ids.shape == (0, k)


def test_parameters_may_be_written_inline():
    index = filled("IVF8,Flat", k_factor=1)
    index.base_index.nprobe = 1
    for _ in range(20):
        _, ids = index.search(
            QUERIES,
            3,
            params=faiss.IndexRefineSearchParameters(
                k_factor=20,
                base_index_params=faiss.SearchParametersIVF(
                    nprobe=8, sel=faiss.IDSelectorNot(faiss.IDSelectorRange(0, 100))
                ),
            ),
        )
        assert (ids == aw.search(QUERIES, index.store, 3, allow=np.arange(100, 700)).ids).all()
    only = faiss.SearchParametersIVF(nprobe=8, sel=faiss.IDSelectorRange(5, 6))
    assert index.search(QUERIES[:1], 2, params=only).ids.tolist() == [[5, -1]]
    with pytest.raises(ValueError, match="would filter nothing"):
        index.search(QUERIES, 3, params=faiss.IndexRefineSearchParameters(sel=only.sel))


@both_metrics
@pytest.mark.parametrize(
    ("description", "renumbers"),
    [
        ("Flat", True),
        ("PQ16x4fs", True),
        ("PCA32,SQ8", True),
        ("IVF8,PQ16x4fs", False),
        ("PCA32,IVF8,Flat", False),
        ("IDMap2,SQ8", False),
    ],
)
def test_removing_and_adding_keep_both_in_step(description, renumbers, metric, tmp_path):
    index, rng = RefinedIndex(trained(description, metric)), np.random.default_rng(0)
    docs, ids = DOCS[:0], IDS[:0]
    for step, part in enumerate(np.split(np.arange(700), 4)):
        docs = np.concatenate([docs, DOCS[part]])
        ids = np.arange(len(docs)) if renumbers else np.concatenate([ids, IDS[part]])
        index.add(DOCS[part]) if renumbers else index.add_with_ids(DOCS[part], IDS[part])
        assert_holds(index, docs, ids, metric)

        gone = np.append(rng.choice(ids[:-1], 30, replace=False), ids[-1])
        listed = np.concatenate([gone, gone[:2], [10**7]])  # repeated and unknown ids do nothing
        assert index.remove_ids(faiss.IDSelectorBatch(listed) if step % 2 else listed) == 31
        kept = ~np.isin(ids, gone)
        docs, ids = docs[kept], np.arange(kept.sum()) if renumbers else ids[kept]
        assert_holds(index, docs, ids, metric)

        if step == 1:
            index = pickle.loads(pickle.dumps(index))
        if step == 2:
            index.store.compact()
            index.store.save(tmp_path / "store")
            base = faiss.deserialize_index(faiss.serialize_index(index.base_index))
            index = RefinedIndex(base, aw.Store.open(tmp_path / "store", rows="disk"))
            assert index.store.info()["rows_in"] == "disk"
        assert_holds(index, docs, ids, metric)
    assert len(index.store) == len(docs)


@pytest.mark.parametrize("description", ["Flat", "IVF8,Flat", "HNSW32"])
def test_an_emptied_index_fills_again(description):
    index = filled(description, L2)
    index.reset() if "HNSW" in description else index.remove_ids(faiss.IDSelectorAll())
    assert (index.search(QUERIES, 2).ids == -1).all()
    index.add(DOCS[600:])
    assert_holds(index, DOCS[600:], np.arange(100), L2)


def test_a_removal_that_faiss_cannot_make_changes_nothing():
    graph, mapped = filled("HNSW8"), filled("IDMap,IVF8,Flat")
    with pytest.raises(RuntimeError, match="not implemented"):
        graph.remove_ids([3])
    with pytest.raises(ValueError, match="only if the index inside it is flat"):
        mapped.remove_ids(IDS[:1])
    assert graph.ntotal == len(graph.store) == mapped.ntotal == len(mapped.store) == 700


def replace_first(base):
    base.remove_ids(np.array([0]))
    base.add(DOCS[:1] * -1)


def replace_under_its_id(base):
    base.remove_ids(IDS[:1])
    base.add_with_ids(DOCS[:1] * -1, IDS[:1])


def refill(base):
    base.reset()
    base.add(DOCS[::-1])


def update(base):
    base.make_direct_map()
    base.update_vectors(np.array([0]), DOCS[1:2])


@pytest.mark.parametrize(
    ("description", "change"),
    [
        ("Flat", replace_first),
        ("PCA32,PQ16x4fs", replace_first),
        ("IVF8,PQ16x4fs", replace_first),
        ("IDMap,Flat", replace_under_its_id),
        ("HNSW8", refill),
        ("IVF8,Flat", update),
        ("Flat", lambda base: base.permute_entries(np.arange(700)[::-1])),
        ("Flat", lambda base: base.add(DOCS[:1])),
        ("IDMap,IVF8,Flat", lambda base: base.remove_ids(IDS[:1])),
        ("PCA32,Flat", lambda base: faiss.downcast_index(base).remove_ids(np.array([0]))),
    ],
)
def test_a_change_behind_its_back_is_refused(description, change):
    index = filled(description)
    index.search(QUERIES, 3)
    change(index.base_index)
    for call in (
        lambda: index.search(QUERIES, 3),
        lambda: index.range_search(QUERIES, 0.5),
        lambda: index.reconstruct(1),
        lambda: index.remove_ids([1]),
        lambda: index.add(DOCS[:1]),
        lambda: pickle.dumps(index),
    ):
        with pytest.raises(ValueError, match="make a new RefinedIndex"):
            call()


def test_changes_made_to_both_by_hand_are_followed():
    index = filled("IVF8,Flat")
    index.base_index.remove_ids(np.arange(10))
    assert_holds(index, DOCS[10:], np.arange(10, 700), IP)
    index.base_index.add_with_ids(-DOCS[:10], np.arange(10))
    index.store.add(-DOCS[:10], np.arange(10))
    assert_holds(index, np.concatenate([-DOCS[:10], DOCS[10:]]), np.arange(700), IP)

    flat = filled("Flat", missing="skip")
    flat.store.remove(np.arange(10))
    flat.base_index.add(DOCS[:5])
    assert_holds(flat, DOCS[10:], np.arange(10, 700), IP)
    flat.base_index, flat.store = trained("Flat", L2), aw.Store.build(DOCS[:9], metric="l2")
    flat.base_index.add(DOCS[:9])
    assert_holds(flat, DOCS[:9], np.arange(9), L2)


def test_a_store_of_other_vectors_is_refused():
    base = filled("Flat").base_index
    with pytest.raises(ValueError, match="0 to 699, but the store has 700 with ids up to"):
        RefinedIndex(base, aw.Store.build(DOCS, ids=IDS))
    with pytest.raises(ValueError, match="store has 8 dimensions but the index has 64"):
        RefinedIndex(base, aw.Store.build(DOCS[:, :8]))
    with pytest.raises(ValueError, match="the index holds 700 vectors of 64 dimensions"):
        RefinedIndex(base, DOCS[1:])
    with pytest.raises(TypeError, match="ids are strings"):
        RefinedIndex(base, aw.Store.build(DOCS, ids=IDS.astype(str)))


def test_watching_an_index_does_not_keep_it_alive():
    gc.disable()
    try:
        base = weakref.ref(filled("Flat").base_index)
        assert base() is None
    finally:
        gc.enable()


def test_it_takes_the_indexs_metric_unless_told():
    base = filled("SQ8", L2).base_index
    for store in (aw.Store.build(DOCS), aw.Store.build(DOCS, metric="cosine")):
        with pytest.raises(ValueError, match=f"ranks by l2 but the store by {store.metric}"):
            RefinedIndex(base, store)
    with pytest.raises(ValueError, match="metric='l2' contradicts the store's 'ip'"):
        RefinedIndex(base, aw.Store.build(DOCS), metric="l2")
    with pytest.raises(ValueError, match="ranks by a distance that a store does not have"):
        RefinedIndex(faiss.IndexFlat(64, faiss.METRIC_L1))
    assert_holds(RefinedIndex(base, aw.Store.build(DOCS), metric="ip"), DOCS, np.arange(700), IP)
    assert_holds(RefinedIndex(base, aw.Store.build(DOCS, metric="l2")), DOCS, np.arange(700), L2)
    assert_holds(RefinedIndex(base, DOCS), DOCS, np.arange(700), L2)


def test_a_binary_index_is_given_sign_bits():
    index = RefinedIndex(faiss.IndexBinaryFlat(64), metric="cosine", k_factor=20)
    index.add(DOCS)
    index.remove_ids([0])
    index = RefinedIndex(index.base_index, index.store)
    assert index.search(DOCS[1:21], 1).ids.ravel().tolist() == list(range(20))
    assert index.range_search(DOCS[1:3], 0.999).ids.tolist() == [0, 1]


def as_dicts(limits, distances, ids):
    spans = map(slice, limits[:-1], limits[1:])
    return [dict(zip(ids[span], distances[span], strict=True)) for span in spans]


@pytest.mark.parametrize(("metric", "radius"), [(IP, 0.4), (L2, 1.0)])
@pytest.mark.parametrize("description", ["Flat", "IVF8,SQ4", "PQ16x4fs"])
def test_range_search_confirms_what_the_index_finds(description, metric, radius):
    index = filled(description, metric, k_factor=1)
    index.remove_ids(np.arange(50))
    ids = np.arange(50, 700) if "IVF" in description else np.arange(650)
    truth = true_distances(DOCS[50:], metric)
    margins = truth - radius if metric == IP else radius - truth
    odd = faiss.IDSelectorBatch(ids[1::2])
    kind = faiss.SearchParametersIVF if "IVF" in description else faiss.SearchParameters
    probes = {"nprobe": 2} if "IVF" in description else {}
    for params, allowed in ((None, ids), (kind(sel=odd, **probes), ids[1::2])):
        found = index.range_search(QUERIES, radius, params=params)
        assert found.offsets.dtype == np.uint64
        assert len(found.ids) > 50
        offered = [allowed] * len(QUERIES)  # fast scan has no range search, so nothing is missed
        if description != "PQ16x4fs":
            offered = as_dicts(*index.base_index.range_search(QUERIES, radius, params=params))
        for query, hits in enumerate(as_dicts(*found)):
            listed = np.isin(ids, list(offered[query]))
            assert set(ids[listed & (margins[query] > FP16)]) <= set(hits)
            assert set(ids[listed & (margins[query] > -FP16)]) >= set(hits)
            expected = truth[query, np.searchsorted(ids, list(hits))]
            np.testing.assert_allclose(list(hits.values()), expected, atol=FP16)


@pytest.mark.parametrize(("metric", "radius"), [(IP, 0.4), (IP, -0.1), (L2, 1.0)])
def test_k_factor_widens_a_range_search(metric, radius, monkeypatch):
    monkeypatch.setattr("adawidth_fast.integrations.faiss.ranges._PAIRS_AT_ONCE", 7 * len(DOCS))
    index, truth = filled("PQ8x4", metric), true_distances(DOCS, metric)
    margins = truth - radius if metric == IP else radius - truth
    narrow = faiss.IndexRefineSearchParameters(k_factor=1)
    found = index.range_search(QUERIES, radius)
    assert len(index.range_search(QUERIES, radius, params=narrow).ids) < len(found.ids)
    wide = radius / 10 if metric == IP and radius > 0 else radius * 10
    offered = as_dicts(*index.base_index.range_search(QUERIES, wide))
    for margin, hits, listed in zip(margins, as_dicts(*found), offered, strict=True):
        assert {i for i in listed if margin[i] > FP16} <= set(hits)
        assert {i for i in listed if margin[i] > -FP16} >= set(hits)


def test_range_search_leaves_the_boundary_out_as_faiss_does():
    for base in (faiss.IndexFlatL2(64), trained("PQ16x4fs", L2)):
        index = RefinedIndex(base)
        index.add(np.arange(3, dtype=np.float32)[:, None] * np.eye(1, 64))
        limits, distances, ids = index.range_search(np.zeros((1, 64)), 4)
        assert (limits.tolist(), distances.tolist(), ids.tolist()) == ([0, 2], [0, 1], [0, 1])


def test_only_an_approximate_plan_gets_a_rotation():
    for plan in (None, aw.Exact()):
        assert filled("Flat", plan=plan).store.adapter.reflections == 0
    index = filled("Flat", plan=aw.Prefix(16), k_factor=70)
    expected = aw.search(QUERIES, aw.Store.build(DOCS), plan=aw.Prefix(16))
    assert (index.search(QUERIES, 10).ids == expected.ids).all()


def test_it_follows_a_store_on_disk_as_another_process_would(tmp_path):
    writer = filled("IVF8,PQ16x4fs", L2, missing="skip")
    writer.store.save(tmp_path / "store")
    store = aw.Store.open(tmp_path / "store", rows="disk")
    reader = RefinedIndex(faiss.clone_index(writer.base_index), store, missing="skip")
    assert_holds(reader, DOCS, np.arange(700), L2)
    writer.remove_ids(faiss.IDSelectorRange(0, 300))
    writer.store.compact()
    writer.store.save()
    store.refresh()
    assert_holds(reader, DOCS[300:], np.arange(300, 700), L2)


def test_queries_come_in_any_form():
    index = filled("Flat", L2)
    distances, ids = index.search(QUERIES, 3)
    for queries in (QUERIES.tolist(), np.asfortranarray(QUERIES), QUERIES.astype(np.float64)):
        assert (index.search(queries, np.int64(3)).ids == ids).all()
    assert torch.equal(index.search(torch.from_numpy(QUERIES), 3).scores, torch.tensor(distances))


def test_bad_input_is_named():
    index = filled("IVF8,PQ16x4fs")
    for error, message, call in (
        (ValueError, "x has 8 dimensions", lambda: index.search(QUERIES[:, :8], 1)),
        (ValueError, "k=0 is out of range", lambda: index.search(QUERIES, 0)),
        (ValueError, "nan", lambda: index.search(QUERIES * np.nan, 1)),
        (ValueError, "thresh=nan", lambda: index.range_search(QUERIES, np.nan)),
        (IndexError, "has no id -1", lambda: index.reconstruct(-1)),
        (IndexError, "700, which is not in the store", lambda: index.reconstruct(700)),
        (TypeError, "pass integers", lambda: index.remove_ids([0.5])),
        (TypeError, "is not a Faiss index", lambda: RefinedIndex("Flat")),
        (AttributeError, "nprobe", lambda: setattr(index, "nprobe", 4)),
    ):
        with pytest.raises(error, match=message):
            call()


def test_a_failed_add_reaches_neither_index_nor_store():
    index = RefinedIndex(trained("Flat"))
    index.add(DOCS[:5])
    with pytest.raises(ValueError, match="nan"):
        index.add(np.full((1, 64), np.nan))
    with pytest.raises(RuntimeError, match="add_with_ids"):
        index.add_with_ids(DOCS[:1], [77])
    index.add(DOCS[5:9])
    assert_holds(index, DOCS[:9], np.arange(9), IP)

    inverted = RefinedIndex(trained("IVF4,Flat"))
    inverted.add_with_ids(DOCS[:300], np.arange(1, 301))
    with pytest.raises(ValueError, match="already has the id 300"):
        inverted.add(DOCS[300:])
    assert inverted.ntotal == len(inverted.store) == 300


@pytest.mark.parametrize(
    ("description", "ids"),
    [
        ("Flat", None),
        ("SQfp16", None),
        ("HNSW8", None),
        ("IVF8,Flat", None),
        ("SQ4,RFlat", None),
        ("FlatL2Panorama4", None),
        ("IVF8,Flat", IDS),
        ("IDMap2,Flat", IDS),
        ("IDMap,IVF8,Flat", IDS),
    ],
)
def test_a_store_takes_an_indexs_vectors_under_its_ids(description, ids):
    if "Panorama" in description and not hasattr(faiss, "IndexFlatL2Panorama"):
        pytest.skip("this Faiss has no Panorama")
    index = trained(description, L2)
    index.add(DOCS) if ids is None else index.add_with_ids(DOCS, ids)
    store = store_from_index(index, adapter=aw.Adapter.identity(64))
    del index
    assert store.metric == "l2"
    names = np.arange(len(DOCS)) if ids is None else ids
    np.testing.assert_allclose(store.vectors(names), DOCS, atol=FP16)


def test_codes_are_not_taken_for_vectors():
    with pytest.raises(ValueError, match="does not hold its vectors as they were given"):
        RefinedIndex(filled("SQ4").base_index)
