"""The forms that arguments may take on the CPU, and the errors for those they may not."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from vectors import embeddings, shortlists

DOCS, QUERIES = embeddings(300, 6, 130)
CANDIDATES = shortlists(QUERIES, DOCS, 50)
STORE = aw.Store.build(DOCS)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :130],
        lambda x: x[::2, :130],
        lambda x: x[::-1, :130],
        lambda x: x[:, ::-2],
        lambda x: np.asfortranarray(x[:, :130]),
        lambda x: np.broadcast_to(x[0, :130], (300, 130)),
        lambda x: unaligned(x[:, :130]),
    ],
)
def test_a_strided_matrix_gives_the_bits_of_a_copy(view, dtype, metric):
    docs = view(np.random.default_rng(0).standard_normal((600, 260)).astype(dtype))
    expected = aw.rerank(QUERIES, docs.copy(order="C"), CANDIDATES, metric=metric)
    found = aw.rerank(unaligned(QUERIES), docs, unaligned(CANDIDATES), metric=metric)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("docs", [np.ones((20000, 130), "f2", "F"), np.ones((20000, 130))])
def test_a_matrix_is_never_copied(docs):
    tracemalloc.start()
    aw.rerank(QUERIES, docs, CANDIDATES)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < docs.nbytes / 100


@pytest.mark.parametrize("docs", [STORE, torch.from_numpy(DOCS)], ids=["store", "tensor"])
def test_torch_in_gives_torch_out(docs):
    queries, candidates = torch.from_numpy(QUERIES).requires_grad_(), torch.from_numpy(CANDIDATES)
    for call in (aw.rerank, aw.explain):
        for found, expected in zip(
            call(queries, docs, candidates), call(QUERIES, docs, CANDIDATES), strict=True
        ):
            assert torch.equal(found, torch.from_numpy(expected))
    assert isinstance(aw.score(queries.bfloat16(), docs, candidates.int()), torch.Tensor)
    assert isinstance(aw.rerank(STORE.prepare(queries), STORE, CANDIDATES).ids, torch.Tensor)


def test_lists_act_like_arrays():
    expected = aw.rerank(QUERIES, DOCS, CANDIDATES)
    assert_array_equal(aw.rerank(QUERIES.tolist(), DOCS.tolist(), CANDIDATES.tolist()), expected)
    ragged = [row[: 50 - i] for i, row in enumerate(CANDIDATES)]
    as_objects = np.array(ragged, object)
    assert_array_equal(aw.rerank(QUERIES, DOCS, as_objects), aw.rerank(QUERIES, DOCS, ragged))
    assert aw.rerank(QUERIES[:2], DOCS, [[], [7]], k=1).ids.tolist() == [[-1], [7]]


@pytest.mark.parametrize("odd", [int, np.int32, np.uint64], ids=lambda kind: kind.__name__)
def test_a_list_may_mix_types_of_number(odd):
    query, ids = [*QUERIES[0, :-1].tolist(), odd(2)], [*CANDIDATES[0].tolist(), odd(7)]
    expected = aw.score(np.array(query, np.float32), DOCS, np.array(ids, np.int64))
    assert_array_equal(aw.score(query, DOCS, ids), expected)
    assert_array_equal(aw.score([query, tuple(query)], DOCS, [ids, tuple(ids)]), [expected] * 2)


def test_one_query_goes_with_either_shape_of_shortlist():
    expected = aw.rerank(QUERIES[0], STORE, CANDIDATES[0])
    assert_array_equal(aw.rerank(QUERIES[0], STORE, CANDIDATES[:1]), expected)
    assert_array_equal(aw.rerank(QUERIES[:1], STORE, CANDIDATES[0]).ids, [expected.ids])
    assert_array_equal(aw.rerank(STORE.prepare(QUERIES)[0], STORE, CANDIDATES[0]), expected)


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25])
def test_cosine_ignores_extreme_scales(scale):
    signs = np.sign(DOCS)
    expected = aw.rerank(signs[:6], signs, CANDIDATES, metric="cosine").scores
    scaled = signs * np.float32(scale)
    for queries, docs in [(scaled[:6], signs), (signs[:6], scaled), (scaled[:6], scaled)]:
        found = aw.rerank(queries, docs, CANDIDATES, metric="cosine")
        assert_allclose(found.scores, expected, atol=1e-5)


def test_explain_counts_lines_and_coordinates():
    docs = np.ones((10, 128), np.float16)
    store = aw.Store.build(docs, adapter=aw.Adapter.identity(128))
    repeated = [0, 3, 3, -1, 9]
    assert aw.explain(docs[0], store, repeated) == (128, 3 * 256)
    assert aw.explain(docs[0], store, repeated, plan=aw.Prefix(33)) == (33, 3 * 128)
    assert aw.explain(docs[0], store, [-1]) == (0, 0)


def test_add_to_is_untouched_by_an_error():
    sums = np.ones(CANDIDATES.shape, np.float32)
    bad = CANDIDATES.copy()
    bad[-1, -1] = 300
    with pytest.raises(IndexError):
        aw.score(QUERIES, STORE, bad, add_to=sums)
    assert (sums == 1).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": 0}, ValueError, "k=0 is out of range"),
        ({"k": 2.0}, TypeError, "k=2.0 is not an integer"),
        ({"k": 2**29}, ValueError, "lower k or split the batch"),
        ({"threads": 0}, ValueError, "threads=0 is out of range"),
        ({"metric": "l1"}, ValueError, "metric='l1' is unknown; pass 'ip' or 'cosine' or 'l2'"),
        ({"metric": "cosine"}, ValueError, "contradicts the store's 'ip'"),
        ({"missing": "ignore"}, ValueError, "pass 'raise' or 'skip'"),
        ({"plan": "fast"}, ValueError, "not among the store's plans"),
        ({"plan": aw.Exact}, TypeError, "is not a plan"),
        ({"queries": "what is a cat?"}, TypeError, "queries must hold numbers, not str"),
        ({"queries": [[1.0], [1.0, 2.0]]}, ValueError, "rows of unequal length"),
        ({"queries": QUERIES[None]}, ValueError, r"queries has shape \(1, 6, 130\)"),
        ({"queries": QUERIES * 1e35}, ValueError, r"queries\[0\] has norm 1e\+35"),
        ({"queries": np.ma.masked_less(QUERIES, 0)}, TypeError, "masked array"),
        ({"queries": aw.Store.build(-DOCS[:9]).prepare(QUERIES)}, ValueError, "were prepared for"),
        ({"candidates": CANDIDATES * 1.0}, TypeError, r"candidates\[0, 0\] is \d+.0 but"),
        ({"candidates": [["a"]] * 6}, TypeError, "is 'a' but these documents have integer ids"),
        ({"candidates": [np.array(["a"])] * 6}, TypeError, "is 'a' but these documents"),
        ({"candidates": [[0, 1.0]] * 6}, TypeError, r"candidates\[0, 1\] is 1.0 but"),
        ({"candidates": [[0], 1]}, ValueError, "mixes ids and lists"),
        ({"candidates": [[True]] * 6}, TypeError, "is True but"),
        ({"candidates": CANDIDATES > 3}, TypeError, "is (True|False) but"),
        ({"candidates": CANDIDATES[0]}, ValueError, "one shortlist for each query"),
        ({"candidates": None}, ValueError, "candidates has type NoneType"),
        ({"candidates": np.full((6, 1), 2**64 - 1, "u8")}, IndexError, "is 18446744073709551615"),
        ({"candidates": [[0, 2**70]] * 6}, IndexError, r"candidates\[0, 1\] is 118059162"),
        ({"docs": DOCS.astype(np.int8)}, TypeError, "convert it once"),
        ({"docs": DOCS.astype(">f4")}, TypeError, "convert it once"),
        ({"docs": torch.ones(300, 130).bfloat16()}, TypeError, "or build a Store from it"),
        ({"docs": DOCS.astype(ml_dtypes.bfloat16)}, TypeError, "or build a Store from it"),
        ({"candidates": [[]] + [{0}] * 5}, TypeError, r"candidates\[1\] is a set; pass a list"),
        ({"docs": "docs.aw"}, TypeError, "docs must hold numbers"),
        ({"docs": np.ones((300, 16385), "f2")}, ValueError, "pass vectors of 1 to 16384"),
        ({"docs": DOCS * 1e37, "queries": QUERIES * 1e9}, ValueError, "overflows float32"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        aw.rerank(**{"queries": QUERIES, "docs": STORE, "candidates": CANDIDATES, **changes})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop": 131}, "stop=131 exceeds the documents' 130 dimensions"),
        ({"start": 9, "stop": 8}, "start=9 exceeds stop=8"),
        ({"add_to": np.zeros(CANDIDATES.shape)}, "add_to is float64 of shape"),
        ({"add_to": [0.0]}, "add_to is a list"),
    ],
)
def test_bad_bands_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        aw.score(QUERIES, STORE, CANDIDATES, **options)


MANY = np.tile(QUERIES, (100, 1))
UNEVEN = [[query % 300, 7, 9][: query % 4] for query in range(600)]
UNEVEN[400] = list(range(290)) * 100  # 140 MB once all are padded


def within(megabytes, call):
    tracemalloc.start()
    try:
        result = call()
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
        return result
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("name", [int, str])
def test_one_long_list_does_not_pad_the_batch(form, name):
    store = aw.Store.build(DOCS, ids=list(map(name, range(300))))
    lists = form([list(map(name, ids)) for ids in UNEVEN])
    short = [list(map(name, ids[:290])) for ids in UNEVEN]
    allow = [store.subset(store.ids[start::2]) for start in (0, 1)] * 300
    for call in (
        lambda ids: aw.rerank(MANY, store, ids, 3),
        lambda ids: aw.search(MANY, store, 3, exclude=ids),
        lambda ids: aw.search(MANY, store, 3, exclude=ids, allow=allow),
        lambda ids: aw.range_search(MANY, store, 0.2, exclude=ids, allow=iter(store.ids[:50])),
    ):
        for found, expected in zip(within(20, partial(call, lists)), call(short), strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("docs", [STORE, DOCS], ids=["store", "matrix"])
def test_a_batch_that_is_split_answers_as_one(docs):
    tensors = torch.from_numpy(MANY)
    assert isinstance(aw.rerank(tensors, docs, UNEVEN).ids, torch.Tensor)
    assert isinstance(aw.search(tensors, docs, exclude=UNEVEN).ids, torch.Tensor)
    with pytest.raises(IndexError, match=r"candidates\[599, 1\] is 300"):
        aw.rerank(MANY, docs, [*UNEVEN[:599], [0, 300]])
    with pytest.raises(TypeError, match=r"exclude\[599, 1\] is 'a'"):
        aw.search(MANY, docs, exclude=[*UNEVEN[:599], [0, "a"]])
    broken = np.where(np.arange(600)[:, None] == 400, np.nan, MANY)
    with pytest.raises(ValueError, match=r"queries\[400"):
        aw.rerank(broken, docs, UNEVEN)
    with pytest.raises(ValueError, match=r"queries\[400"):
        aw.search(broken, docs, allow=[STORE.subset([4]), STORE.subset([5])] * 300)
    with pytest.raises(ValueError, match="candidates has 600 shortlists but there are 6 queries"):
        aw.rerank(QUERIES, docs, UNEVEN)
    with pytest.raises(ValueError, match="exclude has 600 lists but there are 6 queries"):
        aw.search(QUERIES, docs, exclude=UNEVEN)


def test_a_split_batch_is_explained_query_by_query():
    cost = within(20, lambda: aw.explain(MANY, STORE, UNEVEN))
    for query in 0, 3, 400, 599:
        alone = aw.explain(MANY[query], STORE, UNEVEN[query])
        assert (cost.mean_width[query], cost.bytes_read[query]) == alone
    assert cost.pages_read.shape == cost.as_exact.shape == (600,)


def test_a_list_that_all_queries_share_is_looked_up_once():
    store = aw.Store.build(np.tile(DOCS, (10, 1)), ids=np.arange(3000) * 2)
    cost = within(4, lambda: aw.explain(MANY, store))  # 14 MB with a copy for each query
    assert_array_equal(cost.bytes_read[:6], aw.explain(QUERIES, store, [store.ids] * 6).bytes_read)
    with pytest.raises(IndexError, match=r"candidates\[0, 1\] is 3"):
        aw.rerank(QUERIES, store, np.broadcast_to([2, 3], (6, 2)))
