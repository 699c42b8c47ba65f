"""Turns what users pass (arrays, tensors, columns, lists) into the arrays that the core reads."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import Any, Protocol, TypeAlias, TypeGuard
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .columns import Lists, is_column, read_column, refuse_null_row


class DLPackArray(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.int64]

# What users may pass. `ArrayLike` takes in tensors and columns too.
Vectors: TypeAlias = ArrayLike | DLPackArray | Sequence[ArrayLike | DLPackArray]
Id: TypeAlias = int | str | UUID
Ids: TypeAlias = ArrayLike | Id | Iterable[Id | None] | Iterable[Iterable[Id | None]]

_FLOATS = frozenset(map(np.dtype, ("f2", "f4", "f8")))
_INT64 = np.dtype(np.int64)
_DLPACK_CPU = 1
LARGEST_ID = 2**63 - 1


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    """Whether it is some library's array or column, which `to_numpy` reads whole."""
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__") or is_column(value)


def is_on_device(value: Any) -> bool:
    """For an array of a library other than torch."""
    if hasattr(value, "__cuda_array_interface__"):
        return True
    if is_column(value) or not hasattr(value, "__dlpack__"):
        return False
    return bool(value.__dlpack_device__()[0] != _DLPACK_CPU)


def to_tensor(array: Array) -> Any:
    """`array` as a tensor, unless it holds strings."""
    return array if array.dtype == object else sys.modules["torch"].from_numpy(array)


def to_numpy(value: Any, name: str) -> Array:
    """A view of `value` where there is one. A column of lists is padded."""
    if is_tensor(value):
        return _tensor_to_numpy(value, name)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill or drop its masked values first")
    if isinstance(value, list | tuple) and value and _is_foreign_array(value[0]):
        return np.array([to_numpy(row, name) for row in value])
    if not _is_foreign_array(value):
        return np.asarray(value)
    if is_column(value):
        column = read_column(value, name)
        return column.padded() if isinstance(column, Lists) else column
    if is_on_device(value):
        if hasattr(value, "get"):  # CuPy, which needs no recent NumPy this way
            return np.asarray(value.get())
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array_namespace__"):
            return np.from_dlpack(value, device="cpu")
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def _is_foreign_array(value: object) -> bool:
    return not isinstance(value, np.ndarray | np.generic | list | float | int) and is_array(value)


def _tensor_to_numpy(tensor: Any, name: str) -> Array:
    if tensor.device.type != "cpu":
        raise ValueError(
            f"{name} is on {tensor.device} but this call runs on the cpu; pass {name}.cpu(), "
            f"or move the documents with .to('{tensor.device}')"
        )
    if str(tensor.dtype) == "torch.bfloat16":
        tensor = tensor.float()
    array: Array = tensor.detach().numpy()
    return array


def by_position(values: Any, name: str) -> Sequence[Any] | Array:
    """A sequence in which `[i]` is item i as a plain value, as it is not in a pandas column."""
    if not is_array(values):
        return values  # type: ignore[no-any-return]
    array = to_numpy(values, name)
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def holds_objects(value: object) -> bool:
    """Whether it is a flat sequence of Python objects, each of which may be a row."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim == 1
    return isinstance(value, list | tuple)


def row_lengths(value: Any, name: str, items: str) -> Rows | None:
    """Those of rows that are objects of their own, as in a list of lists; else None."""
    if not holds_objects(value):
        return None
    examples = dict(zip(map(type, value), value, strict=True)).values()
    if not any(map(is_row, examples)):
        return None
    if all(map(is_row, examples)):
        return np.fromiter(map(len, value), np.int64, len(value))
    row = list(map(is_row, value)).index(False)
    if str(value[row]) in ("None", "nan", "<NA>"):
        refuse_null_row(name, row)
    raise ValueError(f"{name} mixes {items} and lists; pass a list of {items} in {name}[{row}] too")


def is_row(item: object) -> bool:
    sized = hasattr(item, "__len__") and not isinstance(item, str | bytes)
    return sized and getattr(item, "ndim", 1) > 0


def common_length(lengths: Rows, name: str, first_row: int = 0, dim: int | None = None) -> int:
    """The dimension of vectors of these lengths. `dim` is that of the rows before `first_row`."""
    if dim is None:
        dim = int(lengths[0]) if len(lengths) else 0
    if (differs := lengths != dim).any():
        row = differs.argmax()
        raise ValueError(
            f"{name} has rows of unequal length: {dim} in row 0 and {lengths[row]} in row "
            f"{first_row + row}; embed them all with the same model"
        )
    return dim


def as_vectors(value: Vectors, name: str) -> Array:
    """One vector or a matrix of them, as floats that the core reads; converted only if need be."""
    if type(value) is np.ndarray and value.dtype in _FLOATS and 0 < value.ndim < 3:
        return value
    if type(value) is list and (floats := _core.even_floats(value)) is not None:
        return floats
    if _is_one_row(value):
        return as_vectors(value[0][None], name)
    held: Any = read_column(value, name) if is_column(value) else value
    if isinstance(held, Lists):
        common_length(held.lengths, name)
        held = held.padded()
    elif (lengths := row_lengths(held, name, "numbers")) is not None:
        common_length(lengths, name)
        if (floats := _core.even_floats(held)) is not None:
            return floats
        held = list(held)
    array = to_numpy(held, name)
    if array.dtype == object and array.ndim == 2:
        array = _objects_as_floats(array)
    if array.dtype.kind not in "fiu" and not np.can_cast(array.dtype, np.float32):
        found = type(value).__name__ if array.ndim == 0 else f"{array.dtype} values"
        raise TypeError(
            f"{name} must hold numbers, not {found}; "
            "pass embeddings as a float array, or as one column of lists"
        )
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {array.shape}; pass (n, dimensions), or one vector")
    return array if array.dtype in _FLOATS else array.astype(np.float32)


def _is_one_row(value: object) -> TypeGuard[list[Array]]:
    """`[array]`, as one query often comes: a call too small for the checks of many rows."""
    return (
        type(value) is list
        and len(value) == 1
        and type(value[0]) is np.ndarray
        and value[0].ndim == 1
    )


def _objects_as_floats(array: Array) -> Array:
    """A null becomes NaN, which is refused with its position wherever it is used."""
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        return array


def as_matrix(value: Vectors, name: str) -> Array:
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
    if hasattr(value, "dtype") and len(getattr(value, "shape", ())) > 1 and not is_column(value):
        dtype = value.dtype
        if dtype not in _FLOATS and not str(dtype).endswith((".float16", ".float32", ".float64")):
            raise TypeError(
                f"docs has dtype {dtype}, which cannot be read in place; convert it once to "
                "float16 or float32, or build a Store from it"
            )
    return as_matrix(value, "docs")


def as_lists(value: Any, name: str, items: str = "ids") -> Array | Lists:
    """Ids or scores: rows that may differ in length as `Lists`, and all else as an array."""
    if is_column(value):
        value = read_column(value, name)
    if isinstance(value, Lists):
        return value
    lengths = row_lengths(value, name, items)
    if lengths is None:
        return _unmixed(value, name)
    rows = list(compress(value, lengths))
    if not rows:
        return Lists([], lengths)
    if set(map(type, rows)) <= {list, tuple}:
        return Lists([_unmixed(list(chain.from_iterable(rows)), name)], lengths)
    if set(map(type, rows)) != {np.ndarray}:
        rows = [_unmixed(row, name) for row in rows]
        for place, row in zip(np.flatnonzero(lengths), rows, strict=True):
            if not row.ndim:
                found = type(value[place]).__name__
                raise TypeError(f"{name}[{place}] is a {found}; pass a list of {items} there")
    alike = len({row.dtype for row in rows}) == 1 or {row.dtype.kind for row in rows} == {"f"}
    return Lists([np.concatenate(rows, dtype=None if alike else object)], lengths)


def _unmixed(values: Any, name: str) -> Array:
    """NumPy would make "-1" of the padding among strings, and 1.0 of an id among floats."""
    if not isinstance(values, list | tuple):
        return to_numpy(values, name)
    types = set(map(type, values))
    huge = types == {int} and max(values) > LARGEST_ID
    if len(types) < 2 and not huge:
        return to_numpy(values, name)
    return np.fromiter(values, object, len(values))


def as_padded(value: Any, name: str, items: str = "ids") -> Array:
    """Ids or scores as an array, with ragged lists padded."""
    held = as_lists(value, name, items)
    if not isinstance(held, Lists):
        return held
    if held.blocks and held.blocks[0].ndim > 1:
        raise ValueError(f"{name} nests lists too deeply; pass one list of {items} for each query")
    return held.padded()


def is_hit(ids: Array) -> NDArray[np.bool_]:
    """Where `ids` holds a document, and not the padding -1 or None."""
    objects = ids.astype(object) if ids.dtype.kind in "US" else ids
    hit: NDArray[np.bool_] = objects != -1
    return hit & (objects != None) if objects.dtype == object else hit  # noqa: E711 (elementwise)


def as_integer_ids(value: Any, name: str = "candidates") -> Rows:
    """Integer ids as a 1-D or 2-D int64 array, with ragged lists padded by -1."""
    if type(value) is np.ndarray and 0 < value.ndim < 3:
        if value.dtype == _INT64:
            return value
        if value.dtype.kind == "i":
            return value.astype(np.int64)
    if type(value) is list and (ids := _core.padded_integers(value)) is not None:
        return ids
    if _is_one_row(value):
        return as_integer_ids(value[0][None], name)
    array = to_numpy(value, name) if is_tensor(value) else as_padded(value, name)
    if array.ndim not in (1, 2):
        found = f"shape {array.shape}" if array.ndim else f"type {type(value).__name__}"
        raise ValueError(f"{name} has {found}; pass a list of ids, or one list for each query")
    if array.dtype.kind not in "iu":
        _check_integers(array, name)
    # Converting would wrap the largest of these round to -1, which means padding.
    if array.dtype in (np.uint64, object) and (huge := abs(array) > LARGEST_ID).any():
        position = np.argwhere(huge)[0]
        raise IndexError(
            f"{name}{position.tolist()} is {array[tuple(position)]}, beyond 2**63 - 1; "
            "pass ids of the documents, or signed integers with -1 for padding"
        )
    return array.astype(np.int64, copy=False)


def _check_integers(array: Array, name: str) -> None:
    for position, item in np.ndenumerate(array):
        if isinstance(item, bool | np.bool_) or not isinstance(item, int | np.integer):
            shown = item.item() if isinstance(item, np.generic) else item
            raise TypeError(
                f"{name}{list(position)} is {shown!r} but these documents have integer ids; "
                "pass integers, with -1 for padding"
            )
