"""A Parquet file's column of vectors, read a few megabytes at a time, and its column of ids."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .._util.arrays import Array, as_matrix, common_length, to_numpy
from .._util.checks import require
from .._util.columns import Lists, read_column, refuse_null_row
from .._util.files import PathLike

_ROWS_AT_ONCE = 1024


def is_parquet(path: PathLike) -> bool:
    if Path(path).suffix.lower() in (".parquet", ".pq"):
        return True
    if not Path(path).is_file():  # reading from a pipe would use its bytes up
        return False
    with open(path, "rb") as file:  # pandas suggests names such as docs.parquet.gzip
        return file.read(5) == b"PAR1\x15"  # with the first page's mark, since an id may start so


class ParquetVectors:
    """Iterating gives batches of rows. `column` is by default the only one of lists of floats."""

    def __init__(self, path: PathLike, column: str | None = None) -> None:
        if Path(path).is_dir():
            raise ValueError(
                f"{path} is a folder; join its parts into one file, as with "
                f"polars.scan_parquet({str(path)!r}).sink_parquet('all.parquet')"
            )
        self._arrow, self._path = require("pyarrow", "parquet"), path
        with self._reading():
            self._file = require("pyarrow.parquet", "parquet").ParquetFile(
                Path(path).absolute(), buffer_size=2**20, pre_buffer=False
            )
        types = {field.name: field.type for field in self._file.schema_arrow}
        self._types = {name: getattr(kind, "storage_type", kind) for name, kind in types.items()}
        lists = [name for name, kind in self._types.items() if hasattr(kind, "value_field")]
        floats = [n for n in lists if self._arrow.types.is_floating(self._types[n].value_type)]
        if column is None and len(floats) != 1:
            raise ValueError(
                f"{path} has {len(floats)} columns of lists of floats among {list(types)}; "
                "name the column that holds the vectors (--column, or --query-column for queries)"
            )
        self._column = floats[0] if column is None else column
        if self._column not in lists:
            raise ValueError(f"{path} has no column of lists called {column!r}; it has {lists}")
        if not len(self):
            raise ValueError(f"{path} has no rows; save a vector in each row")

    def __len__(self) -> int:
        return int(self._file.metadata.num_rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), next(self._batches()).shape[1]

    def __iter__(self) -> Iterator[Array]:
        batches = self._batches()
        with ThreadPoolExecutor(1) as reader:  # decodes the next batch while this one is used
            coming = reader.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield batch

    def matrix(self, rows: int | None = None) -> Array:
        """All the vectors, or only the first `rows`, in memory."""
        count, dim = min(rows or len(self), len(self)), self.shape[1]
        matrix, done = np.empty(0), 0
        for batch in self:
            if not done:
                matrix = np.empty((count, dim), batch.dtype)
            matrix[done : done + len(batch)] = batch[: count - done]
            done += len(batch)
            if done >= count:
                break
        return matrix

    def ids(self, column: str) -> Array:
        """Integers or strings; UUIDs come as their canonical text."""
        if column not in self._types:
            raise ValueError(f"{self._path} has no column {column!r}; it has {list(self._types)}")
        name = f"{self._path}: {column}"
        with self._reading():
            values = self._file.read([column]).column(column)
        if values.null_count:
            refuse_null_row(name, int(np.argmax(values.is_null())))
        ids = to_numpy(values, name)
        if ids.dtype.kind not in "iu" and not isinstance(ids[0], str):
            raise ValueError(f"{name} holds {values.type}; name one of integers, strings or UUIDs")
        return ids

    def _batches(self) -> Iterator[Array]:
        name, done, dim = f"{self._path}: {self._column}", 0, 0
        with self._reading():
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, columns=[self._column]):
                lists = read_column(batch.column(self._column), name, done)
                assert isinstance(lists, Lists)
                dim = common_length(lists.lengths, name, done, dim or None)
                done += len(batch)
                yield as_matrix(lists.padded(), name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        Path(self._path).stat()
        try:
            yield
        except (self._arrow.ArrowException, OSError) as error:
            raise ValueError(
                f"{self._path} is not a Parquet file, or is damaged ({error}); write it again"
            ) from error
