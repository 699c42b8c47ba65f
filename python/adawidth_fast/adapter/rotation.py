"""The rotation that packs an embedding's signal into its first coordinates."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from typing_extensions import Self

from .. import _core
from .._util.arrays import Array, Floats, Vectors, as_vectors, check_query_dim, is_tensor, to_tensor
from .._util.checks import Metric, check_metric, thread_count, whole_number
from .._util.interrupts import interruptible
from .._util.matrices import Documents, as_lazy_matrix
from .closed_form import principal_directions, reflections_onto, sample_rows, unit, unit_energy

if TYPE_CHECKING:
    from torch import Tensor

# Each reflection costs every query about 2 * dim multiply-adds. This many order the coordinates
# that the sketch's first planes cover, past which few candidates survive.
DEFAULT_REFLECTIONS = 256


class Rotation:
    """A product of Householder reflections: all of `Adapter` but its training and its files."""

    def __init__(self, vectors: Array) -> None:
        """`vectors` is (reflections, dim), and vector j is zero before coordinate j."""
        # As fp16 the rotation stays in the L2 cache. Any vector gives an exact reflection, so
        # rounding tilts each direction by about 0.0003 and leaves the product orthogonal.
        halves = np.asarray(vectors, np.float16)
        self.vectors: Floats = halves.astype(np.float32, order="C") + np.float32(0)  # no -0
        self.vectors.flags.writeable = False
        self.native = _core.Rotation(self.vectors)

    @classmethod
    def identity(cls, dim: int) -> Self:
        """Keep the coordinates as they are, as suits a Matryoshka model."""
        return cls(np.empty((0, whole_number("dim", dim, 1, _core.MAX_WIDTH)), np.float32))

    @classmethod
    def fit(
        cls,
        docs: Documents,
        queries: Vectors | None = None,
        *,
        metric: Metric = "ip",
        reflections: int | None = None,
    ) -> Self:
        """Put first the directions that hold most of the energy, in closed form, on a sample.

        Args:
            docs: a matrix of documents, on any device, or a column of them.
            queries: typical queries, whose spread then weighs as much as the documents.
            metric: the store's. Under "cosine" every document counts alike, however long.
            reflections: how many coordinates to order; 256 by default.
        """
        check_metric(metric)
        matrix = as_lazy_matrix(docs, "docs")
        dim = matrix.shape[1]
        count = min(DEFAULT_REFLECTIONS, dim) if reflections is None else reflections
        count = whole_number("reflections", count, 1, dim, f"the documents' {dim} dimensions")
        sample = sample_rows(matrix, "docs")
        if metric == "cosine":
            sample = unit(sample)
        sample = unit_energy(sample)
        if queries is not None:
            asked = sample_rows(as_lazy_matrix(queries, "queries"), "queries")
            check_query_dim(asked, dim)
            # A sample's mean is mostly the form of a question, which tells no documents apart.
            asked = asked - asked.mean(axis=0) if len(asked) else asked
            sample = np.concatenate([sample, unit_energy(asked)])
        if not sample.any():
            return cls.identity(dim)
        return cls(interruptible(lambda: reflections_onto(principal_directions(sample, count))))

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    @property
    def reflections(self) -> int:
        return len(self.vectors)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal rotations, on every machine."""
        content = f"{self.dim}:".encode() + self.vectors.astype("<f4").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    @cached_property
    def matrix(self) -> Floats:
        """The rotation as a dense (dim, dim) matrix, applied as `x @ matrix`."""
        matrix: Floats = self.transform(np.eye(self.dim, dtype=np.float16))
        matrix.flags.writeable = False
        return matrix

    @overload
    def transform(  # type: ignore[overload-overlap]
        self, x: Tensor, width: int | None = None, *, threads: int | None = None
    ) -> Tensor: ...

    @overload
    def transform(
        self, x: Vectors, width: int | None = None, *, threads: int | None = None
    ) -> Floats: ...

    def transform(self, x: Vectors, width: int | None = None, *, threads: int | None = None) -> Any:
        """Return `x @ self.matrix[:, :width]` as float32, the same bit for bit in any batch."""
        return self.rotate(x, "x", self.checked_width(width), thread_count(threads))

    def restore(self, rotated: Floats) -> Floats:
        """Undo `transform`, for vectors that have all their coordinates."""
        vectors, mixing = self._compact_form
        return np.asarray(rotated - rotated @ vectors.T @ mixing.T @ vectors, np.float32)

    @cached_property
    def _compact_form(self) -> tuple[Floats, Floats]:
        """V and T such that the rotation is I - V.T @ T @ V, which is far smaller than `matrix`."""
        vectors = self.vectors[self.vectors.any(axis=1)]
        products = vectors.astype(np.float64) @ vectors.T
        inverse = np.triu(products, 1) + np.diag(products.diagonal() / 2)
        return vectors, np.linalg.inv(inverse).astype(np.float32)

    def checked_width(self, width: int | None) -> int:
        """`width` if the adapter has that many coordinates, or all of them for None."""
        limit = f"the adapter's {self.dim} dimensions"
        return self.dim if width is None else whole_number("width", width, 1, self.dim, limit)

    def rotate(self, x: Vectors, name: str, width: int, threads: int) -> Any:
        """`transform` with checked settings. Errors call the vectors `name`."""
        rotated = self.native.rotate(as_vectors(x, name), width, name, threads)
        return to_tensor(rotated) if is_tensor(x) else rotated

    def __reduce__(self) -> tuple[type[Self], tuple[Floats]]:
        return type(self), (self.vectors,)

    def __repr__(self) -> str:
        shape = f"dim={self.dim}, reflections={self.reflections}"
        return f"{type(self).__name__}({shape}, {self.fingerprint})"
