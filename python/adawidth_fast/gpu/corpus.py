"""What the kernels are given: the documents on a device, and queries with their candidates."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._util.checks import Metric
from .tape import Tape

VECTOR = 8  # values in the kernels' widest load of a row


class Bands(NamedTuple):
    """See `sketch.bands`."""

    codes: Tensor  # int8, (bands, rows, BAND_BYTES)
    centre: Tensor
    scales: Tensor
    tail_shares: tuple[float, ...]


class Corpus(NamedTuple):
    """A plain matrix, or a store's columns, which may have spare rows after `size`."""

    device: torch.device
    rows: Tensor
    size: int
    width: int
    strides: tuple[int, ...]
    vector: int  # VECTOR if the rows can be read that way, else 1
    metric: Metric
    # Plans' tables on the device. They are never dropped, since a captured graph may refer to them.
    tables: dict[Hashable, Any]
    # The rest are a store's alone.
    norms: Tensor | None = None
    residuals: Tensor | None = None  # int8, (rows, a multiple of VECTOR)
    removed: Tensor | None = None  # uint8, a bit for each row, lowest first
    bands: Bands | None = None
    rows_on_host: bool = False  # and the residuals

    def table(self, values: tuple[float, ...], dtype: torch.dtype) -> Tensor:
        table: Tensor | None = self.tables.get((values, dtype))
        if table is None:
            made = torch.tensor(values, dtype=dtype, device=self.device)
            table = self.tables.setdefault((values, dtype), made)
        return table


class Window(NamedTuple):
    """Part of the rows that a search may return: `size` of them from the `first` on."""

    allowed: Tensor | None  # int32, ascending; None for all
    first: int
    size: int


class Survivors(NamedTuple):
    """See `kernels.survivors`."""

    window: Window
    group: int
    lists: Tensor
    queue: Tensor
    tallies: Tensor


class Shortlists(NamedTuple):
    """Queries in the corpus's coordinates and their candidates' rows, with dense last axes."""

    queries: Tensor
    candidates: Tensor
    length: int  # of a query
    size: int
    depth: int
    skip: bool
    tape: Tape

    @classmethod
    def of(cls, queries: Tensor, candidates: Tensor, skip: bool, tape: Tape) -> "Shortlists":
        size, depth = candidates.shape
        return cls(queries, candidates, queries.shape[1], size, depth, skip, tape)

    def with_candidates(self, candidates: Tensor) -> "Shortlists":
        return self._replace(candidates=candidates, depth=candidates.shape[1])
