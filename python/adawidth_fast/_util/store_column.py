"""Columns that grow at the end while earlier versions of them are being read."""

from __future__ import annotations

import math
import os
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .arrays import Array, Rows
from .files import advise

Runs: TypeAlias = tuple[Array, Array]  # a column's saved rows, then those added since

HUGE_PAGE = 2**21
_PAIR_OF_LINES = 128


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An aligned, empty array. NumPy itself asks for huge pages from 4 MB on."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE if size >= HUGE_PAGE else _PAIR_OF_LINES
    raw = np.empty(size + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return np.reshape(raw[start : start + size].view(dtype), shape)


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class RowFile:
    """An open file whose rows are read when they are needed, with nothing read ahead."""

    def __init__(self, descriptor: int, path: Path) -> None:
        self.descriptor, self._path = os.dup(descriptor), path
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        advise(self.descriptor, "RANDOM")

    @property
    def native(self) -> tuple[int, bytes, object]:
        return self.descriptor, os.fsencode(self._path), self


@dataclass(frozen=True, eq=False)
class Column:
    """Saved rows, then the first `count` rows of `room`.

    Versions of a column share its room. `extended` writes only past `count`, where no reader of
    this version looks, and only if no other version has written there.
    """

    saved: Array
    room: Array
    count: int = 0
    file: RowFile | None = None  # where to read the saved rows, if they are not kept in memory
    free_from: set[int] = field(default_factory=lambda: {0})  # holds where the room's rows end

    @classmethod
    def of(cls, saved: Array, file: RowFile | None = None) -> Column:
        return cls(read_only(saved), np.empty((0, *saved.shape[1:]), saved.dtype), 0, file)

    def __len__(self) -> int:
        return len(self.saved) + self.count

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        return _realigned, (self.whole(),)

    @property
    def runs(self) -> Runs:
        return self.saved, read_only(self.room[: self.count])

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self.runs)

    def reserved(self, rows: int) -> Column:
        """This column, with room for `rows` more."""
        if self.count + rows <= len(self.room):
            return self
        return self._moved(max(self.count + rows, 2 * len(self.room)))

    def _moved(self, capacity: int) -> Column:
        room = allocate((capacity, *self.room.shape[1:]), self.room.dtype)
        room[: self.count] = self.room[: self.count]
        return replace(self, room=room, free_from={self.count})

    def extended(self, values: Array) -> Column:
        column, stop = self.reserved(len(values)), self.count + len(values)
        try:
            column.free_from.remove(self.count)  # in one step, so only one thread succeeds
        except KeyError:
            return column._moved(len(column.room)).extended(values)
        column.room[self.count : stop] = values
        column.free_from.add(stop)
        return Column(self.saved, column.room, stop, self.file, column.free_from)

    def since(self, row: int) -> Runs:
        first, second = self.runs
        return first[row:], second[max(row - len(first), 0) :]

    def whole(self) -> Array:
        """Every row: a read-only view where they lie in one run."""
        first, second = self.runs
        if len(first) and len(second):
            return np.concatenate([first, second])
        return first if len(first) else second

    def take(self, rows: Rows, once: bool = False) -> Array:
        """A copy of these rows. If they are needed only `once`, they leave the page cache."""
        early = rows < len(self.saved)
        if early.all():
            return self._take_saved(rows, once)
        taken = np.empty((len(rows), *self.room.shape[1:]), self.room.dtype)
        taken[early] = self._take_saved(rows[early], once)
        taken[~early] = self.room[rows[~early] - len(self.saved)]
        return taken

    def _take_saved(self, rows: Rows, once: bool) -> Array:
        if self.file is None or not len(rows):
            return self.saved.take(rows, axis=0)
        taken = np.empty((len(rows), *self.saved.shape[1:]), self.saved.dtype)
        _core.read_rows(self.file.native, rows.astype(np.uint32), taken)
        if once:
            first, size = int(rows.min()), taken[0].nbytes
            advise(self.file.descriptor, "DONTNEED", first * size, int(np.ptp(rows) + 1) * size)
        return taken


def _realigned(values: Array) -> Column:
    return Column.of(Column.of(values[:0]).extended(values).whole())
