"""Matrices in NumPy's formats, and lists of their rows' ids."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.files import PathLike
from .text import numbered_lines

_DAMAGE = (ValueError, EOFError, OverflowError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: PathLike, names: tuple[str, ...]) -> Array | dict[str, Array]:
    """A .npy file's array, mapped; or those of `names` that a .npz file has, or its only array."""
    with open(path, "rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError(f"{path} is not a NumPy file; write it with numpy.save")
    try:
        loaded: Any = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if len(loaded.files) == 1:
                return np.asarray(loaded[loaded.files[0]])
            return {name: np.asarray(loaded[name]) for name in names if name in loaded}
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is cut short, damaged or holds pickled objects ({error}); "
            "save it again as a plain array of numbers or strings"
        ) from error


def read_vectors(path: PathLike, name: str = "docs") -> Array:
    """The matrix in a .npy file, mapped and not loaded, or the one called `name` in a .npz file."""
    found = read_arrays(path, (name,))
    if not isinstance(found, dict):
        return checked_vectors(found, str(path))
    if name not in found:
        raise ValueError(f"{path} has no array called {name!r}; save the vectors with numpy.save")
    return checked_vectors(found[name], f"{name} in {path}")


def checked_vectors(array: Array, source: str) -> Array:
    if array.dtype.kind not in "fi":
        raise ValueError(f"{source} holds {array.dtype} values; save the embeddings as floats")
    if array.ndim == 3 and array.shape[1] == 1:  # a stack of one-row batches
        array = array[:, 0]
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{source} has shape {array.shape}; save a matrix of (n, dimensions)")
    return np.atleast_2d(array)


def read_ids(path: PathLike, count: int) -> list[Any]:
    """The ids of `count` rows: strings from a text file, one a line, or a .npy file's values."""
    if Path(path).suffix.lower() == ".npy":
        return checked_ids(np.asarray(read_arrays(path, ())), count, str(path))
    ids = [_unquoted(line.strip()) for _, line in numbered_lines(path)]
    if len(ids) == count + 1 and ids[0].lower().endswith(("id", "ids", "docno")):
        del ids[0]
    return _distinct(ids, count, str(path))


def read_doc_ids(docs: PathLike, ids: PathLike | None, count: int) -> list[Any] | None:
    """The ids in the file `ids`, or else the `doc_ids` that a .npz file of documents carries."""
    if ids:
        return read_ids(ids, count)
    found = read_arrays(docs, ("doc_ids",))
    if isinstance(found, dict) and found:
        return checked_ids(found["doc_ids"], count, f"doc_ids in {docs}")
    return None


def checked_ids(array: Array, count: int, source: str) -> list[Any]:
    if array.dtype.kind not in "iuUS" or array.size not in (1, *array.shape):
        raise ValueError(
            f"{source} is {array.dtype} of shape {array.shape}; save one integer or string a row"
        )
    ids = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    return _distinct(ids.ravel().tolist(), count, source)


def _unquoted(line: str) -> str:
    quoted = len(line) > 2 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if quoted else line


def _distinct(ids: list[Any], count: int, source: str) -> list[Any]:
    if len(ids) != count:
        raise ValueError(
            f"{source} has {len(ids)} ids but there are {count} vectors; "
            "list one id for each row, in order, and nothing else"
        )
    if len(set(ids)) != count:
        repeated, times = Counter(ids).most_common(1)[0]
        raise ValueError(f"{source} has the id {repeated!r} {times} times; give each row its own")
    return ids
