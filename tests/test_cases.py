"""What every back end must do alike."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from vectors import embeddings, shortlists, top_k, true_scores

DOCS = [[1, 0], [0, 1], [9, 9]]
QUERY = [[1.0, 0.0]]
NONE = -np.inf
PLANS = pytest.mark.parametrize("plan", [None, aw.Prefix(1)], ids=["exact", "prefix"])


@PLANS
@pytest.mark.parametrize(
    ("query", "candidates", "ids", "scores"),
    [
        ([1, 0], [0, -1, 1], [0, 1, -1], [1, 0, NONE]),
        ([1, 0], [-1, -1, -1], [-1, -1, -1], [NONE] * 3),
        ([-1, 0], [-1, 2, 0], [0, 2, -1], [-1, -9, NONE]),
        ([1, 0], [2, 2, 0], [2, 0, -1], [9, 1, NONE]),
    ],
    ids=["padding", "only-padding", "negative-scores", "repeat"],
)
def test_padding_and_repeats_take_no_place(backend, plan, query, candidates, ids, scores):
    found = backend.rerank([query], backend.documents(DOCS), [candidates], k=3, plan=plan)
    assert found.ids.tolist() == [ids]
    assert found.scores.tolist() == [scores]
    assert (found.scores.dtype, found.ids.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("candidates", [[[0, 1], [2, -1]], [[0, 1], [2]]], ids=["padded", "ragged"])
def test_k_above_the_shortlist(backend, candidates):
    found = backend.rerank(QUERY * 2, backend.documents(DOCS), candidates, k=5)
    assert found.ids.tolist() == [[0, 1, -1, -1, -1], [2, -1, -1, -1, -1]]
    assert found.scores[1].tolist() == [9, NONE, NONE, NONE, NONE]


def test_one_query_gives_flat_results(backend):
    found = backend.rerank(QUERY[0], backend.documents(DOCS), [1, 0, 2], k=2)
    assert (found.scores.tolist(), found.ids.tolist()) == ([9, 1], [2, 0])


@PLANS
@pytest.mark.parametrize(("rows", "batch", "depth"), [(0, 1, 4), (0, 70, 4), (3, 0, 4), (3, 2, 0)])
def test_empty_inputs_give_padding(backend, plan, rows, batch, depth):
    docs = backend.documents(np.ones((rows, 8)))
    queries, candidates = np.ones((batch, 8), np.float32), np.full((batch, depth), -1)
    found = backend.rerank(queries, docs, candidates, k=3, plan=plan)
    assert_array_equal(found.ids, np.full((batch, 3), -1), strict=True)
    assert_array_equal(found.scores, np.full((batch, 3), NONE, np.float32), strict=True)


@pytest.mark.parametrize("bad", [3, -2, 2**32, 2**63 - 1])
def test_an_id_out_of_range_is_named(backend, bad):
    docs = backend.documents(DOCS)
    with pytest.raises(IndexError, match=rf"candidates\[1, 1\] is {bad} .* 3 rows; use ids 0 to 2"):
        backend.rerank(QUERY * 2, docs, [[0, 1], [0, bad]])
    with pytest.raises(IndexError, match=rf"candidates\[0, 0\] is {bad} "):
        backend.score(QUERY, docs, [[bad]])
    assert backend.rerank(QUERY, docs, [[0, bad]], k=2, missing="skip").ids.tolist() == [[0, -1]]


@PLANS
@pytest.mark.parametrize("k", [1, 2, 5])
def test_ties_go_to_the_lower_row(backend, plan, k):
    docs = backend.documents(np.ones((5, 2)))
    assert backend.rerank(QUERY, docs, [[4, 1, 3, 0, 2]], k, plan=plan).ids.tolist() == [
        [*range(k)]
    ]


def test_negative_zero_ties_with_zero(backend):
    docs = backend.documents([[-0.0, -0.0], [0, 0], [-0.0, -0.0]])
    assert backend.rerank([[1.0, 1.0]], docs, [[2, 1, 0]], k=3).ids.tolist() == [[0, 1, 2]]


def test_repeats_never_raise_the_threshold(backend):
    rows, queries = embeddings(300, 2)
    best_first = np.argsort(-(queries @ rows.T), axis=1)[:, :60]
    crowded = np.concatenate([best_first[:, :1].repeat(70, axis=1), best_first], axis=1)
    docs = backend.documents(rows)
    expected = backend.rerank(queries, docs, best_first)
    assert_array_equal(backend.rerank(queries, docs, crowded).ids, expected.ids)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "u8"])
def test_any_integer_dtype(backend, dtype):
    found = backend.rerank(QUERY, backend.documents(DOCS), np.array([[1, 2, 0]], dtype), k=3)
    assert found.ids.tolist() == [[2, 0, 1]]


def test_strided_arguments_act_like_copies(backend):
    rows, queries = embeddings(40, 4, dim=12)
    docs, candidates = backend.documents(rows[:, :6]), shortlists(queries, rows, 20)
    for view, ids in [
        (queries[:, :6], candidates[:, ::2]),
        (queries[::-1, ::2], np.asfortranarray(candidates)),
        (np.asfortranarray(queries[:, :6]), np.broadcast_to(candidates[0], (4, 20))),
    ]:
        found, expected = (backend.rerank(q, docs, c) for q, c in [(view, ids), (+view, +ids)])
        assert_array_equal(found.ids, expected.ids)
        assert_array_equal(found.scores, expected.scores)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_query_that_is_not_finite_is_named(backend, value):
    with pytest.raises(ValueError, match=rf"queries\[1, 1\] is {value}"):
        backend.rerank([[1, 0], [1, value]], backend.documents(DOCS), [[0], [0]], plan=aw.Prefix(1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_is_named(backend, value):
    with pytest.raises(ValueError, match=rf"docs\[2, 1\] is {value}"):
        backend.rerank(QUERY, backend.documents([[1, 0], [0, 1], [1, value]]), [[0, 2]])


def test_mismatched_shapes(backend):
    docs = backend.documents(DOCS)
    with pytest.raises(ValueError, match="queries have 3 dimensions but the documents have 2"):
        backend.rerank([[1.0, 0, 0]], docs, [[0]])
    with pytest.raises(ValueError, match="candidates has 2 shortlists but queries has 1 rows"):
        backend.rerank(QUERY, docs, [[0], [1]])
    with pytest.raises(ValueError, match="width=3 exceeds the documents' 2 dimensions"):
        backend.rerank(QUERY, docs, [[0]], plan=aw.Prefix(3))


@pytest.mark.parametrize(
    ("metric", "ids", "scores"), [("ip", [1, 0], [0.6, 0.28]), ("cosine", [0, 1], [1, 0.6])]
)
def test_a_prefix_is_renormalised_under_cosine_alone(backend, metric, ids, scores):
    docs = backend.documents([[0.28, 0, 0.96], [0.6, 0.8, 0]], metric)
    found = backend.rerank([[1.0, 0, 0]], docs, [[0, 1]], 2, plan=aw.Prefix(2), metric=metric)
    assert found.ids.tolist() == [ids]
    assert_allclose(found.scores, [scores], atol=1e-3)


def test_zero_vectors_score_zero_under_cosine(backend):
    docs = backend.documents([[0, 0, 1], [0, 0, 0], [-2, 0, 0]], "cosine")
    queries, candidates = [[3.0, 0, 0], [0, 0, 0], [0, 0, 5]], [[2, 1, 0]] * 3
    prefix = backend.rerank(queries, docs, candidates, 3, plan=aw.Prefix(2), metric="cosine")
    assert_allclose(prefix.scores, [[0, 0, -1], [0, 0, 0], [0, 0, 0]], atol=1e-6)
    full = backend.rerank(queries, docs, candidates, 3, metric="cosine")
    assert_allclose(full.scores, [[0, 0, -1], [0, 0, 0], [1, 0, 0]], atol=1e-6)


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize(("dim", "width", "k"), [(7, 7, 3), (257, 257, 10), (257, 33, 300)])
def test_scores_match_float64(backend, metric, dim, width, k):
    rows, queries = embeddings(400, 3, dim)
    rows = (rows * np.linspace(0.8, 1.2, len(rows))[:, None]).astype(np.float16)
    candidates = shortlists(queries, rows, 320)
    docs = backend.documents(rows, metric)
    found = backend.rerank(3 * queries, docs, candidates, k, plan=aw.Prefix(width), metric=metric)
    queries, rows = 3 * queries[:, :width], rows[:, :width]
    expected, _ = top_k(true_scores(queries, rows, candidates, metric), candidates, k)
    tolerance = 5e-4 if metric == "cosine" and backend.is_store else 5e-6  # unit rows round again
    assert_allclose(found.scores, expected, atol=tolerance)
    assert_allclose(true_scores(queries, rows, found.ids, metric), expected, atol=2 * tolerance)


def test_a_distance_does_not_cancel(backend):
    docs = backend.documents([[1000, 0.5], [1000, 0.25], [0, 0]], "l2")
    found = backend.rerank([[1000.0, 0.25]], docs, [[0, 1, 2]], 3, metric="l2")
    assert (found.ids.tolist(), found.scores.tolist()) == (
        [[1, 0, 2]],
        [[0, -0.0625, -1000000.0625]],
    )


def test_score_is_positional_and_extends(backend):
    rows, queries = embeddings(50, 2, 70)
    docs, candidates = backend.documents(rows), np.array([[3, -1, 3, 7], [9, 8, -1, 0]])
    expected = true_scores(queries, rows.astype(np.float16), candidates)
    expected[candidates < 0] = NONE
    sums = aw.score(backend.argument(queries), docs, backend.argument(candidates), stop=19)
    assert_allclose(
        backend.score(queries, docs, candidates, start=19, add_to=sums), expected, atol=1e-6
    )
    assert_allclose(backend.to_numpy(sums), expected, atol=1e-6)
