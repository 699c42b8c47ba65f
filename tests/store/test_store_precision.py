"""A store's scores are about as precise as those of the same rows in plain fp16, or better."""

import numpy as np
import pytest

import adawidth_fast as aw
from vectors import embeddings, true_scores, unit


def common_mean(rng, dim):
    return 0.88 * unit(rng.standard_normal(dim)) + 0.47 * unit(rng.standard_normal((2100, dim)))


def several_means(rng, dim):
    centres = unit(rng.standard_normal((5, dim)))
    return centres[rng.integers(5, size=2100)] + 0.2 * unit(rng.standard_normal((2100, dim)))


def hardest_rank(rng, dim):
    """Even energy in twice the coordinates that get residuals."""
    basis = np.linalg.qr(rng.standard_normal((dim, dim // 4)))[0]
    return rng.standard_normal((2100, dim // 4)) @ basis.T


def steep_spectrum(rng, dim):
    return embeddings(2100, 0, dim)[0]


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize("dim", [40, 384, 1024])
@pytest.mark.parametrize("make", [common_mean, several_means, hardest_rank, steep_spectrum])
def test_the_error_is_at_most_1_5_times_that_of_plain_fp16(make, dim, metric):
    queries, docs = np.split(unit(make(np.random.default_rng(0), dim)).astype(np.float32), [100])
    store = aw.Store.build(docs[:1000], metric=metric)
    store.add(docs[1000:])

    def error(documents):
        found = aw.search(queries, documents, 20, metric=metric)
        return np.sqrt(
            np.square(found.scores - true_scores(queries, docs, found.ids, metric)).mean()
        )

    assert error(store) <= 1.5 * error(docs.astype(np.float16))
