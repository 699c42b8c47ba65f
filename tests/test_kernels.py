"""Every instruction set against float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from vectors import true_scores

WIDTHS = [1, 2, 3, 7, 8, 15, 17, 31, 33, 63, 125, 249, 769, 4099, 16384]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_bands_meet_float64(isa, dtype):
    rng = np.random.default_rng(0)
    for dim in WIDTHS:
        docs = rng.standard_normal((13, dim)).astype(dtype)
        queries = rng.standard_normal((2, dim)).astype(np.float32)
        candidates = np.tile(np.arange(13), (2, 1))
        for start, stop in {(0, dim), (dim // 3, dim), (dim // 3, dim // 2), (dim - 1, dim)}:
            band = queries[:, start:stop], docs[:, start:stop], candidates
            rounding = 2.0**-23 * np.sqrt(dim + 16) * true_scores(*map(abs, band))
            sums = aw.score(queries, docs, candidates, start=start, stop=stop)
            assert (abs(sums - true_scores(*band)) <= rounding).all(), (dim, start, stop)


def test_cosines_meet_float64(isa):
    rng = np.random.default_rng(1)
    for dim in WIDTHS:
        docs = rng.standard_normal((9, dim)).astype(np.float16)
        query = rng.standard_normal((1, dim)).astype(np.float32)
        found = aw.rerank(query, docs, [range(9)], k=9, metric="cosine")
        assert_allclose(found.scores, true_scores(query, docs, found.ids, "cosine"), atol=2e-6)


def test_every_finite_half_is_read_exactly(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    sums = aw.score([1.0], halves[:, None], np.arange(len(halves)))
    assert_array_equal(sums, halves.astype(np.float32))


def test_stored_values_round_as_numpy_does(isa):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    midpoints = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([halves, midpoints, np.nextafter(midpoints, 0), midpoints * 1.000001])
    docs = np.resize(np.concatenate([values, -values]), (8200, 31))
    store = aw.Store.build(docs, adapter=aw.Adapter.identity(31))
    assert_array_equal(store.vectors(), docs.astype(np.float16))


@pytest.mark.parametrize("dim", [1, 2, 9, 33, 100, 769])
def test_rotation_meets_an_explicit_product_of_reflections(isa, dim):
    rng = np.random.default_rng(dim)
    adapter = aw.Adapter.fit(rng.standard_normal((dim + 5, dim)))
    x = rng.standard_normal((6, dim)).astype(np.float32)
    expected = x.astype(np.float64)
    for vector in adapter.vectors.astype(np.float64):
        if vector.any():
            expected -= 2 * np.outer(expected @ vector, vector) / (vector @ vector)
    rotated = adapter.transform(x)
    assert_allclose(rotated, expected, atol=1e-5)
    assert_array_equal(adapter.transform(x[2], dim // 3 + 1), rotated[2, : dim // 3 + 1])
