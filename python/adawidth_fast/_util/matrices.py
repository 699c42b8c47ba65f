"""Documents in any form as a matrix or a stream of them, converted only as their rows are read."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .arrays import (
    Array,
    Rows,
    Vectors,
    as_matrix,
    as_vectors,
    common_length,
    holds_objects,
    is_array,
    is_tensor,
    row_lengths,
)
from .columns import Lists, is_column, read_column


@dataclass(frozen=True)
class LazyMatrix:
    """Indexed by a slice or by ascending row numbers, it gives those rows as floats on the host."""

    shape: tuple[int, int]
    read: Callable[[slice | Rows], Any]
    name: str

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Rows) -> Array:
        found = self.read(rows)
        if not len(found):
            return np.empty((0, self.shape[1]), np.float32)
        return as_matrix(on_host(found), self.name)


Documents: TypeAlias = Vectors | LazyMatrix


def matrix_or_batches(
    docs: Documents | Iterable[Vectors], one_vector: bool = False
) -> LazyMatrix | Iterator[LazyMatrix]:
    """A matrix, or a stream's batches. With `one_vector`, a lone vector is a matrix of one row."""
    if _is_stream(docs):
        return _batches(docs)
    return _matrix(docs, "docs", one_vector)


def as_lazy_matrix(vectors: Documents, name: str) -> LazyMatrix:
    """For calls that read rows in any order, so a list of batches will do but no other stream."""
    if isinstance(vectors, list | tuple) and vectors and _is_stream(vectors):
        return _stacked(list(_batches(vectors, name)), name)
    return _matrix(vectors, name)


def on_host(value: Any) -> Any:
    """With a tensor, or rows that are tensors, copied from their device in one transfer."""
    if holds_objects(value) and len(value) and all(map(is_tensor, value)):
        if len({(row.shape, row.device) for row in value}) > 1:
            return [row.cpu() for row in value]
        value = sys.modules["torch"].stack(list(value))
    return value.cpu() if is_tensor(value) else value


def _is_stream(docs: Any) -> bool:
    if not isinstance(docs, list | tuple):
        return isinstance(docs, Iterable) and not isinstance(docs, str) and not is_array(docs)
    if not docs:
        return True
    first = docs[0]
    if is_column(first):
        first = read_column(first, "batch 0 of docs")
    return isinstance(first, Lists) or _depth(first) > 1


def _depth(item: Any) -> int:
    """As `numpy.ndim`, but looking only at the first of each level, and moving nothing."""
    if holds_objects(item):
        return 1 + (_depth(item[0]) if len(item) else 0)
    return len(getattr(item, "shape", ()))


def _batches(stream: Any, name: str = "docs") -> Iterator[LazyMatrix]:
    dim = 0
    for number, batch in enumerate(stream):
        matrix = _matrix(batch, f"batch {number} of {name}")
        dim = dim or matrix.shape[1]
        if matrix.shape[1] != dim:
            raise ValueError(
                f"{matrix.name} has {matrix.shape[1]} dimensions but batch 0 has {dim}; "
                "embed them all with the same model"
            )
        yield matrix


def _matrix(value: Any, name: str, one_vector: bool = False) -> LazyMatrix:
    matrix = value if isinstance(value, LazyMatrix) else _unchecked(value, name, one_vector)
    if not 0 < matrix.shape[1] <= _core.MAX_WIDTH:
        raise ValueError(
            f"{name} has {matrix.shape[1]} dimensions; pass vectors of 1 to {_core.MAX_WIDTH}"
        )
    return matrix


def _unchecked(value: Any, name: str, one_vector: bool) -> LazyMatrix:
    if is_column(value):
        value = read_column(value, name)
    if isinstance(value, Lists):
        dim = common_length(value.lengths, name)
        if value.blocks:
            return _stacked([block.reshape(-1, dim) for block in value.blocks], name)
        value = value.padded()
    if (lengths := row_lengths(value, name, "numbers")) is not None:
        rows = np.fromiter(value, object, len(value))
        return LazyMatrix((len(rows), common_length(lengths, name)), rows.__getitem__, name)
    if not _is_indexable(value):
        value = (as_vectors if one_vector else as_matrix)(on_host(value), name)
        value = np.atleast_2d(value)
    return LazyMatrix((value.shape[0], value.shape[1]), value.__getitem__, name)


def _is_indexable(value: Any) -> bool:
    """Whether it is a matrix whose rows are picked as NumPy's are, which a data frame's are not."""
    native = isinstance(value, np.ndarray) or is_tensor(value)
    cupy = not native and hasattr(value, "__cuda_array_interface__") and hasattr(value, "take")
    return (native or cupy) and value.ndim == 2


def _stacked(blocks: list[Any], name: str) -> LazyMatrix:
    """Matrices, one below another."""
    starts = np.cumsum([0, *map(len, blocks)])
    count, dim = int(starts[-1]), blocks[0].shape[1]

    def read(rows: slice | Rows) -> Array:
        wanted = np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows
        edges = np.searchsorted(wanted, starts)
        parts = []
        for at in np.flatnonzero(np.diff(edges)):
            inside = wanted[edges[at] : edges[at + 1]] - starts[at]
            unbroken = inside[-1] - inside[0] + 1 == len(inside)  # then a view will do
            parts.append(blocks[at][slice(inside[0], inside[-1] + 1) if unbroken else inside])
        return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, dim))])

    return LazyMatrix((count, dim), read, name)
