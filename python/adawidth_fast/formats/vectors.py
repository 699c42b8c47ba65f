"""Files of vectors, and lists of their rows' ids."""

import os
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from tokenize import TokenError
from typing import TypeAlias

import numpy as np

from .._util.arrays import Array
from .._util.files import PathLike
from .parquet import ParquetVectors, is_parquet
from .text import read_lines

Names: TypeAlias = list[int] | list[str]  # an id for each row

_QUOTED = re.compile('".+"')
_DAMAGE = (ValueError, EOFError, OverflowError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: PathLike, *names: str, lone: bool = False) -> dict[str, Array]:
    """Those of `names` that a .npz file has. With `lone`, a file's only array is the first."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.memmap):
            unread = os.path.getsize(path) - loaded.offset - loaded.nbytes
            arrays: dict[str, Array] = {names[0]: loaded} if lone else {}
        else:
            with loaded:
                unread = min((part.header_offset for part in loaded.zip.infolist()), default=0)
                keys = loaded.files if lone and len(loaded.files) == 1 else names
                pairs = zip(names, keys, strict=False)
                arrays = {name: np.asarray(loaded[key]) for name, key in pairs if key in loaded}
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is not a NumPy file, or is cut short, damaged or holds pickled objects; "
            "write a plain array of numbers or strings with numpy.save"
        ) from error
    if unread:
        raise ValueError(
            f"{path} has {unread} extra bytes, as when several saves go into one file; "
            "join the arrays with numpy.concatenate, and save them once"
        )
    return arrays


def read_vectors(path: PathLike, name: str = "docs", column: str | None = None) -> Array:
    """A .npy file's matrix, mapped; the array `name` of a .npz file; or a Parquet `column`."""
    if is_parquet(path):
        return ParquetVectors(path, column).matrix()
    if not (found := read_arrays(path, name, lone=True)):
        raise ValueError(f"{path} has no array called {name!r}; save the vectors with numpy.save")
    return checked_vectors(found[name], str(path))


def checked_vectors(array: Array, source: str) -> Array:
    if array.dtype.kind not in "fi":
        raise ValueError(f"{source} holds {array.dtype} values; save the embeddings as floats")
    if array.ndim == 3 and array.shape[1] == 1:  # a stack of one-row batches
        array = array[:, 0]
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{source} has shape {array.shape}; save a matrix of (n, dimensions)")
    return np.atleast_2d(array)


def read_ids(path: PathLike, count: int) -> Names:
    """The ids of `count` rows: strings from a text file, one a line, or a .npy file's values."""
    if Path(path).suffix.lower() == ".npy":
        return checked_ids(read_arrays(path, "ids", lone=True)["ids"], count, str(path))
    lines = filter(None, map(str.strip, read_lines(path)))
    ids = [line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line for line in lines]
    if len(ids) == count + 1 and ids[0].lower().endswith(("id", "ids", "docno")):
        del ids[0]
    return checked_ids(np.array(ids, object), count, str(path))


def checked_ids(array: Array, count: int, source: str) -> Names:
    if array.dtype.kind not in "iuUSO" or array.size not in (1, *array.shape):
        raise ValueError(
            f"{source} is {array.dtype} of shape {array.shape}; save one integer or string a row"
        )
    ids: Names = (
        (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).ravel().tolist()
    )
    if len(ids) != count:
        raise ValueError(
            f"{source} has {len(ids)} ids but there are {count} vectors; "
            "list one id for each row, in order, and nothing else"
        )
    if len(set(ids)) != count:
        repeated, times = Counter(ids).most_common(1)[0]
        raise ValueError(f"{source} has the id {repeated!r} {times} times; give each row its own")
    return ids
