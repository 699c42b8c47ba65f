import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from vectors import embeddings


def energy(vectors):
    return np.square(vectors, dtype=np.float64).sum()


@pytest.mark.parametrize(("rows", "dim"), [(500, 96), (20, 300), (1, 5)])
def test_fit_is_orthogonal_and_packs_as_much_as_the_singular_vectors(rows, dim):
    docs, _ = embeddings(rows, 1, dim)
    adapter = aw.Adapter.fit(docs)
    matrix = adapter.matrix.astype(np.float64)
    assert abs(matrix.T @ matrix - np.eye(dim)).max() < 1e-5
    assert_allclose(adapter.transform(docs, 4), docs @ matrix[:, :4], atol=1e-5)
    best = np.linalg.svd(docs.astype(np.float64), compute_uv=False)
    for width in (1, 4, dim // 2):
        assert energy(adapter.transform(docs, width)) > 0.9999 * energy(best[:width])


def test_fit_on_wide_vectors_is_nearly_as_good():
    rng = np.random.default_rng(0)
    docs = rng.standard_normal((300, 2000)) * rng.permutation(1 / np.arange(1, 2001) ** 0.5)
    best = np.linalg.svd(docs, compute_uv=False)
    assert energy(aw.Adapter.fit(docs, reflections=32).transform(docs, 32)) > 0.99 * energy(
        best[:32]
    )


def test_queries_pull_their_own_directions_forward():
    docs, _ = embeddings(500, 1, 64)
    queries, _ = embeddings(500, 1, 64, seed=1)
    with_queries, without = aw.Adapter.fit(docs, queries), aw.Adapter.fit(docs)
    assert energy(with_queries.transform(queries, 8)) > 2 * energy(without.transform(queries, 8))


def test_under_cosine_every_document_counts_alike():
    docs, _ = embeddings(200, 1, 16)
    uneven = docs * np.geomspace(1e-30, 1e30, 200)[:, None]
    fitted = aw.Adapter.fit(uneven, metric="cosine")
    assert_allclose(fitted.matrix, aw.Adapter.fit(docs).matrix, atol=5e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_fit_ignores_scale(scale):
    docs, _ = embeddings(200, 1, 16)
    assert_allclose(aw.Adapter.fit(docs * scale).matrix, aw.Adapter.fit(docs).matrix, atol=5e-3)


@pytest.mark.parametrize("docs", [np.zeros((0, 6)), np.zeros((4, 6))])
def test_with_nothing_to_fit_nothing_turns(docs):
    assert_array_equal(aw.Adapter.fit(docs).matrix, np.eye(6))


def test_saving_and_pickling_keep_every_bit(tmp_path):
    docs, _ = embeddings(100, 1, 40)
    for adapter in (aw.Adapter.fit(docs), aw.Adapter.identity(40)):
        adapter.save(tmp_path / "adapter")
        for copy in (aw.Adapter.load(tmp_path / "adapter"), pickle.loads(pickle.dumps(adapter))):
            assert copy.fingerprint == adapter.fingerprint
            assert_array_equal(copy.transform(docs), adapter.transform(docs))
    assert [path.name for path in tmp_path.iterdir()] == ["adapter"]
    assert aw.Adapter.identity(4).fingerprint != aw.Adapter.identity(5).fingerprint


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[8:]]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "adapter"
    path.write_bytes(damage(aw.Adapter.fit(np.ones((2, 3))).to_bytes()))
    with pytest.raises(ValueError, match=f"{path} is not an adapter, or is damaged"):
        aw.Adapter.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aw.Adapter.fit([[1, 2], [3, np.nan]]), r"docs\[1, 1\] is nan"),
        (lambda: aw.Adapter.fit(np.ones(3)), r"docs has shape \(3,\)"),
        (lambda: aw.Adapter.fit(np.eye(3), np.eye(2)), "queries have 2 dimensions but docs have 3"),
        (lambda: aw.Adapter.fit(np.eye(3), reflections=4), "reflections=4 exceeds"),
        (lambda: aw.Adapter.identity(16385), "dim=16385 is out of range"),
        (lambda: aw.Adapter.identity(3).transform(np.eye(2)), "x has 2 dimensions but the adapter"),
        (lambda: aw.Adapter.identity(3).transform(np.eye(3), 4), "width=4 exceeds the adapter's 3"),
        (lambda: aw.Adapter(np.ones((2, 3))), "triangular"),
        (lambda: aw.Adapter(np.full((1, 3), np.nan)), "triangular|norm"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
