import faiss
import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast.integrations.faiss import RefinedIndex, store_from_index
from vectors import embeddings, true_scores

DOCS, QUERIES = embeddings(docs=700, queries=20, dim=64)
IDS = np.random.default_rng(0).permutation(10**6)[: len(DOCS)]


def trained(description):
    index = faiss.index_factory(64, description, faiss.METRIC_INNER_PRODUCT)
    index.train(DOCS)
    return index


def test_it_stands_in_for_index_refine_flat():
    base = faiss.index_factory(64, "IVF8,PQ16x4fs", faiss.METRIC_INNER_PRODUCT)
    ours = RefinedIndex(base, k_factor=4)
    ours.train(DOCS)
    assert (ours.search(QUERIES, 3).ids == -1).all()
    theirs = faiss.IndexRefineFlat(copy := faiss.clone_index(base))
    for part in (DOCS[:500], DOCS[500:]):
        ours.add(part)
        theirs.add(part)
    assert ours.ntotal == len(ours.store) == copy.ntotal == 700

    probes = faiss.SearchParametersIVF(nprobe=3)
    both = faiss.IndexRefineSearchParameters(k_factor=4, base_index_params=probes)
    scores, ids = ours.search(QUERIES, 10, params=probes)
    expected, _ = theirs.search(QUERIES, 10, params=both)
    np.testing.assert_allclose(scores, expected, atol=5e-4)
    np.testing.assert_allclose(true_scores(QUERIES, DOCS, ids), expected, atol=5e-4)


@pytest.mark.parametrize(
    ("description", "ids"),
    [
        ("Flat", None),
        ("SQfp16", None),
        ("HNSW8", None),
        ("IVF8,Flat", None),
        ("SQ4,RFlat", None),
        ("FlatIPPanorama4", None),
        ("IVF8,Flat", IDS),
        ("IDMap2,Flat", IDS),
        ("IDMap,IVF8,Flat", IDS),
    ],
)
def test_a_store_takes_an_indexs_vectors_under_its_ids(description, ids):
    index = trained(description)
    index.add(DOCS) if ids is None else index.add_with_ids(DOCS, ids)
    store = store_from_index(index, adapter=aw.Adapter.identity(64))
    del index
    names = np.arange(len(DOCS)) if ids is None else ids
    np.testing.assert_allclose(store.vectors(names), DOCS, atol=3e-4)


def test_a_binary_index_is_given_sign_bits():
    index = RefinedIndex(faiss.IndexBinaryFlat(64), metric="cosine", k_factor=20)
    index.add(DOCS)
    assert index.search(DOCS[:20], 1).ids.ravel().tolist() == list(range(20))


def test_own_ids_and_short_lists():
    index = RefinedIndex(trained("IDMap,Flat"))
    index.add_with_ids(DOCS[:2], IDS[:2])
    assert index.search(DOCS[1:2], 3).ids.tolist() == [[IDS[1], IDS[0], -1]]


def test_a_failed_add_reaches_neither_index_nor_store():
    index = RefinedIndex(trained("Flat"))
    index.add(DOCS[:5])
    with pytest.raises(ValueError, match="nan"):
        index.add(np.full((1, 64), np.nan))
    with pytest.raises(RuntimeError, match="add_with_ids"):
        index.add_with_ids(DOCS[:1], [77])
    assert index.ntotal == len(index.store) == 5


def test_what_would_change_the_ranking_is_refused():
    lossy = trained("SQ4")
    lossy.add(DOCS)
    with pytest.raises(ValueError, match="does not hold its vectors as they were given"):
        RefinedIndex(lossy)
    with pytest.raises(ValueError, match="ranks by a distance"):
        RefinedIndex(faiss.IndexFlatL2(64))
    with pytest.raises(ValueError, match="x has 8 dimensions but the index has 64"):
        RefinedIndex(lossy, aw.Store.build(DOCS)).search(QUERIES[:, :8], 1)


def test_the_index_and_the_store_cannot_drift_apart():
    inverted = RefinedIndex(trained("IVF4,Flat"))
    inverted.add_with_ids(DOCS[:300], np.arange(1, 301))
    with pytest.raises(ValueError, match="already has the id 300"):
        inverted.add(DOCS[300:])
    assert inverted.ntotal == len(inverted.store) == 300
    with pytest.raises(AttributeError):
        inverted.nprobe = 4

    flat = RefinedIndex(trained("Flat"))
    flat.add(DOCS)
    flat.base_index.remove_ids(np.array([0]))
    with pytest.raises(ValueError, match="0 to 698 but the store has the id 699"):
        flat.search(QUERIES, 3)


def test_it_takes_index_refines_parameters():
    index = RefinedIndex(trained("IVF8,Flat"), k_factor=1)
    index.add(DOCS)
    everywhere = faiss.SearchParametersIVF(nprobe=8)
    params = faiss.IndexRefineSearchParameters(k_factor=70, base_index_params=everywhere)
    assert (
        index.search(QUERIES, 10, params=params).ids == aw.search(QUERIES, index.store).ids
    ).all()
