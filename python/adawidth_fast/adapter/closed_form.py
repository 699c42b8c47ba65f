"""The directions that carry most of the signal, and the reflections that put them first."""

import numpy as np

from .._util.arrays import Array, Floats, Rows
from .._util.matrices import LazyMatrix

SAMPLE_VALUES = 2**25  # 128 MB as float32
_DENSE_LIMIT = 1536  # past this, iterating on a subspace is faster than a full eigendecomposition


def sample_size(dim: int) -> int:
    return max(SAMPLE_VALUES // dim, 4096)


def sample_rows(vectors: Array | LazyMatrix, name: str) -> Floats:
    """A seeded sample of the rows, checked to be finite."""
    count, dim = vectors.shape
    size = sample_size(dim)
    rows = np.arange(count)
    if count > size:
        rows = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
    return finite_rows(vectors, rows, name)


def finite_rows(vectors: Array | LazyMatrix, rows: Rows, name: str) -> Floats:
    with np.errstate(over="ignore"):
        sample = vectors[rows].astype(np.float32, copy=False)
    if not np.isfinite(sample).all():
        row, column = np.argwhere(~np.isfinite(sample))[0]
        raise ValueError(
            f"{name}[{rows[row]}, {column}] is {sample[row, column]} as float32; "
            "drop the vector or make its values finite"
        )
    return sample


def norms(vectors: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return lengths


def unit(vectors: Array) -> Floats:
    """Rows scaled to length 1. Zero rows stay zero."""
    lengths, scaled = norms(vectors)[:, None], np.empty_like(vectors, np.float32)
    np.divide(vectors, np.where(lengths, lengths, 1), out=scaled)  # with no float64 copy
    return scaled


def unit_energy(sample: Floats) -> Floats:
    """`sample` scaled so that its squares sum to 1."""
    if not sample.any():
        return sample
    scaled: Floats = sample / max(sample.max(), -sample.min())
    scaled /= np.sqrt(np.einsum("ij,ij->i", scaled, scaled).sum())
    return scaled


def principal_directions(sample: Floats, count: int) -> Array:
    """The top eigenvectors of the rows' second moment, as columns.

    The rows are not centred, since that would change their inner products.
    """
    dim = sample.shape[1]
    if dim <= _DENSE_LIMIT or 2 * count >= dim:
        return np.linalg.eigh((sample.T @ sample).astype(np.float64))[1][:, ::-1][:, :count]
    basis = np.random.default_rng(0).standard_normal((dim, 2 * count), dtype=np.float32)
    for _ in range(3):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    directions: Array = basis @ principal_directions(sample @ basis, count)
    return directions


def reflections_onto(directions: Array) -> Array:
    """Householder vectors, as rows, whose product's first columns are `directions` up to sign."""
    packed, scales = np.linalg.qr(np.asarray(directions, np.float64), mode="raw")
    vectors: Array = np.triu(packed, 1) + np.eye(*packed.shape)
    vectors[scales == 0] = 0
    return vectors
