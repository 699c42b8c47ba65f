from typing import get_args

import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast._util.checks import Metric
from adawidth_fast.sufficiency import prefix_sufficiency
from vectors import embeddings, unit

DOCS, QUERIES = embeddings(docs=1500, queries=120, dim=24)  # so narrow that every width is tried
QRELS = {i: {i: 1, i + 500: 2} for i in range(len(QUERIES))}


def widths_by_sorting(store, k):
    rows = store.vectors().astype(np.float64)
    rotated = store.adapter.transform(QUERIES).astype(np.float64)
    needed = {}

    def scores(query, width):
        if store.metric == "l2":
            return -np.square(rows[:, :width] - query[:width]).sum(axis=1)
        prefixes = unit(rows[:, :width]) if store.metric == "cosine" else rows[:, :width]
        return prefixes @ query[:width]

    for i, query in enumerate(rotated):
        best = max(QRELS[i], key=scores(query, store.width).__getitem__)
        for width in range(store.width, 1, -1):
            ranking = np.argsort(-scores(query, width)).tolist()
            if len(set(ranking[: ranking.index(best)]) - set(QRELS[i])) >= k:
                break
            needed[i] = width
    return needed


@pytest.mark.parametrize("metric", get_args(Metric))
def test_needed_widths_match_a_sort_at_every_width(metric):
    store = aw.Store.build(DOCS, metric=metric)
    found = prefix_sufficiency(store, QUERIES, QRELS, k=20)
    expected = widths_by_sorting(store, 20)
    assert dict(zip(found.queries.tolist(), found.needed.tolist(), strict=True)) == expected
    assert 0 < found.unserved == len(QUERIES) - len(expected)


def test_width_grows_with_the_corpus_and_falls_with_k(tmp_path):
    docs, queries = embeddings(docs=4000, queries=200, dim=96)
    found = prefix_sufficiency(aw.Store.build(docs), queries, k=2)
    assert found.fit.per_log_docs > 0 > found.fit.per_log_k
    assert found.predict(4000, k=16) < found.predict(4000) < found.predict(40_000) <= 96
    fitted = found.fit.at(found.grid[:, 0], found.grid[:, 1])
    assert found.r_squared == pytest.approx(np.corrcoef(fitted, found.grid[:, 2])[0, 1] ** 2)
    assert "4,000 documents" in str(found)
    found.plot().savefig(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_quarter_of_the_corpus_predicts_the_whole():
    docs, queries = embeddings(docs=8000, queries=500, dim=96)
    queries, adapter = docs[:500] + queries, aw.Adapter.fit(docs)
    quarter, whole = (
        prefix_sufficiency(
            aw.Store.build(part, adapter=adapter, metric="cosine"),
            queries,
            {i: {i: 1} for i in range(500)},
        )
        for part in (docs[:2000], docs)
    )
    assert quarter.predict(2000) < whole.predict(8000)
    assert quarter.predict(8000) == pytest.approx(whole.predict(8000), rel=0.3)


def test_string_ids_and_removed_documents_change_nothing():
    adapter = aw.Adapter.fit(DOCS)
    plain = prefix_sufficiency(aw.Store.build(DOCS, adapter=adapter), QUERIES, QRELS)
    names = [f"d{i}" for i in range(-5, len(DOCS))]
    store = aw.Store.build(np.concatenate([QUERIES[:5], DOCS]), adapter=adapter, ids=names)
    store.remove(names[:5])
    qrels = {i: {f"d{doc}": grade for doc, grade in row.items()} for i, row in QRELS.items()}
    np.testing.assert_array_equal(prefix_sufficiency(store, QUERIES, qrels).needed, plain.needed)


def test_bad_input_is_explained():
    store = aw.Store.build(DOCS)
    with pytest.raises(TypeError, match="store is a ndarray"):
        prefix_sufficiency(DOCS, QUERIES)
    with pytest.raises(ValueError, match="there are 1500 and 0"):
        prefix_sufficiency(store, QUERIES[:0])
    with pytest.raises(ValueError, match="names document 9999"):
        prefix_sufficiency(store, QUERIES, {0: {9999: 1}})
    with pytest.raises(ValueError, match="even at full width"):
        prefix_sufficiency(store, -DOCS[:1], {0: {0: 1}})
