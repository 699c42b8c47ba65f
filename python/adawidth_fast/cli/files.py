"""A file of vectors with the options that go with it: what every command reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from .._util.arrays import Array
from ..formats import read_ids, read_vectors
from ..formats.parquet import ParquetVectors, is_parquet
from ..formats.vectors import Names, checked_ids, read_arrays


@dataclass(frozen=True)
class VectorFile:
    path: Path
    ids: Path | None = None
    column: str | None = None
    id_column: str | None = None

    _flag: ClassVar[str] = "--"  # how its options start

    def __post_init__(self) -> None:
        flag = self._flag
        if (self.column or self.id_column) and not is_parquet(self.path):
            raise ValueError(
                f"{flag}column and {flag}id-column are for a .parquet file, which {self.path} is "
                "not; leave them out"
            )
        if self.ids and self.id_column:
            raise ValueError(f"{flag}ids and {flag}id-column both name the rows; pass only one")

    def _column_ids(self, name: str, count: int) -> Names:
        ids = ParquetVectors(self.path, self.column).ids(name)
        return checked_ids(ids, count, f"{self.path}: {name}")


class DocsFile(VectorFile):
    def vectors(self) -> Array:
        return read_vectors(self.path, "docs", self.column)

    def names(self, count: int) -> Names | None:
        if self.id_column:
            return self._column_ids(self.id_column, count)
        if self.ids:
            return read_ids(self.ids, count)
        own = {} if is_parquet(self.path) else read_arrays(self.path, "doc_ids")
        return checked_ids(own["doc_ids"], count, f"doc_ids in {self.path}") if own else None


class QueriesFile(VectorFile):
    _flag = "--query-"

    def read(self) -> tuple[Array, Sequence[int | str]]:
        """The vectors, and their ids or else their row numbers."""
        vectors = read_vectors(self.path, "queries", self.column)
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise ValueError(
                f"row {finite.argmin()} of {self.path} holds NaN or infinity; embed it again"
            )
        if self.id_column:
            return vectors, self._column_ids(self.id_column, len(vectors))
        return vectors, read_ids(self.ids, len(vectors)) if self.ids else range(len(vectors))
