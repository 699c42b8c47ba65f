"""Columns that grow at the end while earlier versions of them are being read."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._util.arrays import Array, Rows

Runs: TypeAlias = tuple[Array, Array]  # a column's saved rows, then those added since

HUGE_PAGE = 2**21
_BAND_ALIGNMENT = 128


def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
    """An aligned, empty array. NumPy itself asks for huge pages from 4 MB on."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE if size >= HUGE_PAGE else _BAND_ALIGNMENT
    raw = np.empty(size + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return np.reshape(raw[start : start + size].view(dtype), shape)


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False)
class Column:
    """Saved rows, then the first `count` rows of `room`.

    `extended` writes only past `count`, where no reader of this version looks. So versions must
    form a line: extend only the latest one that has been published.
    """

    saved: Array
    room: Array
    count: int = 0

    @classmethod
    def of(cls, saved: Array) -> Column:
        return cls(read_only(saved), np.empty((0, *saved.shape[1:]), saved.dtype))

    def __len__(self) -> int:
        return len(self.saved) + self.count

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        return _realigned, (self.whole(),)

    @property
    def runs(self) -> Runs:
        added = read_only(self.room[: self.count])
        return (self.saved, added) if len(self.saved) else (added, self.saved)

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self.runs)

    def reserved(self, rows: int) -> Column:
        """This column, with room for `rows` more."""
        if self.count + rows <= len(self.room):
            return self
        capacity = max(self.count + rows, 2 * len(self.room))
        room = allocate((capacity, *self.room.shape[1:]), self.room.dtype)
        room[: self.count] = self.room[: self.count]
        return Column(self.saved, room, self.count)

    def extended(self, values: Array) -> Column:
        room, stop = self.reserved(len(values)).room, self.count + len(values)
        room[self.count : stop] = values
        return Column(self.saved, room, stop)

    def since(self, row: int) -> Runs:
        first, second = self.runs
        return first[row:], second[max(row - len(first), 0) :]

    def whole(self) -> Array:
        """Every row: a read-only view where they lie in one run."""
        first, second = self.runs
        return np.concatenate([first, second]) if len(second) else first

    def take(self, rows: Rows) -> Array:
        first, second = self.runs
        if not len(second):
            return first.take(rows, axis=0)
        taken = np.empty(rows.shape + first.shape[1:], first.dtype)
        early = rows < len(first)
        taken[early], taken[~early] = first[rows[early]], second[rows[~early] - len(first)]
        return taken


def _realigned(values: Array) -> Column:
    return Column.of(Column.of(values[:0]).extended(values).whole())
