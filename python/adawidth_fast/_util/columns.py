"""Reads the columns of Arrow, polars, pandas and Hugging Face, without importing any of them."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEWEST_ROWS_IN_A_CHUNK = 32  # on average; smaller chunks are joined, not visited one by one
_column_types: dict[type, bool] = {}


class Lists(NamedTuple):
    """A list for each row: their values end to end, in blocks that hold whole rows."""

    blocks: list[NDArray[Any]]
    lengths: NDArray[np.int64]

    @property
    def values(self) -> NDArray[Any]:
        if len(self.blocks) == 1:
            return self.blocks[0]
        return np.concatenate(self.blocks) if self.blocks else np.empty(0, np.int64)

    def rows(self) -> list[NDArray[Any]]:
        return np.split(self.values, np.cumsum(self.lengths))[:-1]

    def padded(self) -> NDArray[Any]:
        """As a matrix. Short rows end in -1 for integers, -inf for scores and None for strings."""
        values, longest = self.values, self.lengths.max(initial=0)
        if len(values) == len(self.lengths) * longest:
            return values.reshape(len(self.lengths), longest)
        if values.dtype.kind == "u" and values.max() < 2**63:
            values = values.astype(np.int64)
        strings = isinstance(values[0], str) or values.dtype.kind == "U"
        fill = None if strings else -np.inf if values.dtype.kind == "f" else -1
        dtype = values.dtype if values.dtype.kind in "if" else object
        matrix = np.full((len(self.lengths), longest), fill, dtype)
        matrix[np.arange(longest) < self.lengths[:, None]] = values
        return matrix


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for an optional library, which has made no value unless it is imported."""
    library = sys.modules.get(module)
    return library is not None and any(
        isinstance(value, getattr(library, name, ())) for name in classes
    )


def is_column(value: object) -> bool:
    kind = type(value)
    if kind not in _column_types:  # asking four libraries would show in a small call
        _column_types[kind] = (
            is_instance(value, "pyarrow", "Array", "ChunkedArray")
            or is_instance(value, "polars", "Series")
            or is_instance(value, "pandas", "Series")
            or is_instance(value, "datasets", "Column")
        )
    return _column_types[kind]


def read_column(column: Any, name: str, first_row: int = 0) -> NDArray[Any] | Lists:
    """A column by position, with None for a null value. A null in place of a list is an error.

    Rows that are Python objects stay so. Errors count the rows from `first_row`.
    """
    if is_instance(column, "polars", "Series"):
        return _read_polars(column, name)
    if is_instance(column, "datasets", "Column"):
        if (arrow := _arrow_behind(column)) is None:
            return np.fromiter(column[:], object)
        column = arrow
    if is_instance(column, "pandas", "Series"):
        if not is_instance(column.dtype, "pandas", "ArrowDtype"):
            if column.dtype.kind in "iu" and column.hasnans:
                return np.asarray(column.to_numpy(object, na_value=None))
            return np.asarray(column)
        column = sys.modules["pyarrow"].array(column)
    return _read_arrow(column, name, first_row)


def refuse_null_row(name: str, row: int) -> None:
    raise ValueError(f"{name}[{row}] is null; drop that row, or fill it in")


def _arrow_behind(column: Any) -> Any:
    """A Hugging Face column's Arrow data, or None if a transform computes its values."""
    source = column.source
    if is_column(source):  # a field of another column
        parent = _arrow_behind(source)
        if parent is None:
            return None
        return parent.flatten()[parent.type.get_field_index(column.column_name)]
    if source.format["type"] == "custom":
        return None
    return source.select_columns(column.column_name).with_format("arrow")[:].column(0)


def _read_arrow(column: Any, name: str, first_row: int) -> NDArray[Any] | Lists:
    import pyarrow as pa
    import pyarrow.compute as pc

    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if isinstance(column.type, pa.FixedShapeTensorType) and len(column.type.shape) == 1:
        column = column.cast(column.type.storage_type)
    if not hasattr(column.type, "value_field"):
        return _arrow_values(column)
    if column.null_count:
        refuse_null_row(name, first_row + pc.index(column.is_null(), True).as_py())
    values = pc.list_flatten(column)
    joined = values.num_chunks * _FEWEST_ROWS_IN_A_CHUNK > len(column)
    return Lists(
        [_arrow_values(block) for block in ([values] if joined else values.chunks) if len(block)],
        np.asarray(pc.list_value_length(column), np.int64),
    )


def _arrow_values(values: Any) -> NDArray[Any]:
    if str(values.type) in ("extension<arrow.uuid>", "fixed_size_binary[16]"):
        storage = values.cast(getattr(values.type, "storage_type", values.type))
        return _uuid_texts(np.asarray(storage))
    if values.null_count:  # which NumPy would make a float, rounding large ids
        return np.fromiter(values.to_pylist(), object)
    return np.asarray(values)


def _uuid_texts(uuids: NDArray[np.object_]) -> NDArray[np.object_]:
    """16 bytes each, or None, as canonical text."""
    present = uuids.astype(bool)
    digits = np.frombuffer(b"".join(uuids[present]).hex().encode(), "S1").reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], b"-", axis=1))
    texts = np.full(len(uuids), None)
    texts[present] = dashed.view("S36")[:, 0].astype(str)
    return texts


def _read_polars(column: Any, name: str) -> NDArray[Any] | Lists:
    """Not through Arrow, since polars works without pyarrow."""

    def values(part: Any) -> NDArray[Any]:
        return np.fromiter(part.to_list(), object) if part.null_count() else part.to_numpy()

    if not is_instance(column.dtype, "polars", "List", "Array"):
        return values(column)
    if column.null_count():
        refuse_null_row(name, column.is_null().arg_max())
    lengths = (column.list if is_instance(column.dtype, "polars", "List") else column.arr).len()
    filled = column if lengths.min() else column.filter(lengths > 0)  # [] may explode to a null
    joined = filled.n_chunks() * _FEWEST_ROWS_IN_A_CHUNK > len(filled)
    chunks = [filled] if joined else filled.get_chunks()
    blocks = [values(chunk.explode()) for chunk in chunks if len(chunk)]
    return Lists(blocks, lengths.to_numpy().astype(np.int64))
