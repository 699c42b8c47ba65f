"""Turns what users pass (NumPy, torch, lists) into the arrays that the core reads."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.int64]

_FLOATS = frozenset(map(np.dtype, ("f2", "f4", "f8")))
_INT64 = np.dtype(np.int64)
_LARGEST_ID = 2**63 - 1


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_tensor(array: Array) -> Any:
    """`array` as a tensor, unless it holds strings."""
    return array if array.dtype == object else sys.modules["torch"].from_numpy(array)


def to_numpy(value: Any, name: str) -> Array:
    """A view of `value` where there is one. Ragged lists raise ValueError."""
    if not is_tensor(value):
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; fill or drop its masked values first")
        return np.asarray(value)
    if value.device.type != "cpu":
        raise ValueError(
            f"{name} is on {value.device} but this call runs on the cpu; pass {name}.cpu(), "
            f"or move the documents with .to('{value.device}')"
        )
    if str(value.dtype) == "torch.bfloat16":
        value = value.float()
    array: Array = value.detach().numpy()
    return array


def to_rectangle(value: Any, name: str, remedy: str) -> Array:
    """`to_numpy`, with an error that names ragged lists."""
    try:
        return to_numpy(value, name)
    except ValueError as error:
        if is_tensor(value):
            raise
        raise ValueError(f"{name} has rows of unequal length; {remedy}") from error


def as_vectors(value: Any, name: str) -> Array:
    """One vector or a matrix of them, as floats that the core reads; converted only if need be."""
    if type(value) is np.ndarray and value.dtype in _FLOATS and 0 < value.ndim < 3:
        return value
    if type(value) is list and (floats := _core.even_floats(value)) is not None:
        return floats
    array = to_rectangle(value, name, "pass a matrix")
    if array.dtype.kind not in "fiub":
        found = type(value).__name__ if array.ndim == 0 else f"{array.dtype} values"
        raise TypeError(f"{name} must hold numbers, not {found}; pass embeddings as a float array")
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {array.shape}; pass (n, dimensions), or one vector")
    return array if array.dtype in _FLOATS else array.astype(np.float32)


def as_matrix(value: Any, name: str) -> Array:
    array = as_vectors(value, name)
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; pass a matrix of (n, dimensions)")
    return array


def check_query_dim(queries: Array, dim: int) -> None:
    if queries.shape[1] != dim:
        raise ValueError(
            f"queries have {queries.shape[1]} dimensions but docs have {dim}; "
            "embed both with the same model"
        )


def as_documents(value: Any) -> Array:
    """A matrix to read in place. Arrays that would need a copy on every call are refused."""
    if type(value) is np.ndarray and value.dtype in _FLOATS and value.ndim == 2:
        return value
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        dtype = value.dtype
        if dtype not in _FLOATS and not str(dtype).endswith((".float16", ".float32", ".float64")):
            raise TypeError(
                f"docs has dtype {dtype}, which cannot be read in place; convert it once to "
                "float16 or float32, or build a Store from it"
            )
    return as_matrix(value, "docs")


def pad_ragged(lists: Any, fill: Any, dtype: Any) -> Array:
    """Shortlists of unequal length as one array."""
    if not all(hasattr(row, "__len__") and not isinstance(row, str) for row in lists):
        raise ValueError("candidates mixes ids and lists; pass one list of ids for each query")
    padded = np.full((len(lists), max(map(len, lists))), fill, dtype)
    for target, row in zip(padded, lists, strict=True):
        target[: len(row)] = row
    return padded


def as_integer_ids(value: Any, name: str = "candidates") -> Rows:
    """Integer ids as a 1-D or 2-D int64 array, with ragged lists padded by -1."""
    if type(value) is np.ndarray and value.dtype == _INT64 and 0 < value.ndim < 3:
        return value
    if type(value) is list and (ids := _core.padded_integers(value)) is not None:
        return ids
    try:
        array = to_numpy(value, name)
    except ValueError:
        if is_tensor(value):
            raise
        rows = [
            as_integer_ids(row, f"{name}[{i}]") if hasattr(row, "__len__") else row
            for i, row in enumerate(value)
        ]
        return pad_ragged(rows, -1, np.int64)
    if array.ndim not in (1, 2):
        found = f"shape {array.shape}" if array.ndim else f"type {type(value).__name__}"
        raise ValueError(f"{name} has {found}; pass a list of ids, or one list for each query")
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
        return as_integer_ids(list(array), name)
    if array.dtype.kind not in "iu" and array.size:
        array = _whole_objects(array if hasattr(value, "dtype") else np.array(value, object), name)
    if array.dtype in (np.uint64, object):
        # Converting would wrap the largest of these round to -1, which means padding.
        for position in np.argwhere(abs(array) > _LARGEST_ID)[:1]:
            raise IndexError(
                f"{name}{position.tolist()} is {array[tuple(position)]}, beyond 2**63 - 1; "
                "pass ids of the documents, or signed integers with -1 for padding"
            )
    return array.astype(np.int64, copy=False)


def _whole_objects(array: Array, name: str) -> Array:
    for position, item in np.ndenumerate(array):
        if isinstance(item, bool | np.bool_) or not isinstance(item, int | np.integer):
            shown = item.item() if isinstance(item, np.generic) else item
            raise TypeError(
                f"{name}{list(position)} is {shown!r} but these documents have integer ids; "
                "pass integers, with -1 for padding"
            )
    return array
