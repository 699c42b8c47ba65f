"""A store's own integer ids, looked up on the device."""

from __future__ import annotations

import secrets
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._util.arrays import Rows
from ..ids import Catalog
from ..kernels.ids import MIXER, find_rows_kernel, name_rows_kernel
from .changes import has_ids_of
from .launch import Launcher
from .tape import Tape

_TILE = 128
_TABLE_RATIO = 8  # each table has over this many times the rows of the next

_find_rows = Launcher(find_rows_kernel)
_name_rows = Launcher(name_rows_kernel)


class _Table(NamedTuple):
    """A hash table that is a third full, so that most ids take one read of memory."""

    start: int  # its first row
    seed: int
    homes: int
    entries: Tensor

    @classmethod
    def of(cls, start: int, ids: Rows, rows: Rows, device: torch.device) -> _Table:
        seed, size = secrets.randbits(31), min(3 * len(ids), 2**31 - 1)
        mixed = (ids ^ seed).astype(np.uint64) * np.uint64(MIXER.value)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(MIXER.value)
        homes = (mixed >> np.uint64(33)).astype(np.int64) * size >> 31
        # Inserted in order of home, each id takes its home or the entry after the last one taken.
        order, counts = np.argsort(homes), np.arange(len(ids))
        places = np.maximum.accumulate(homes[order] - counts) + counts
        entries = np.full((places.max(initial=size) + 2, 2), -1)
        entries[places, 0], entries[places, 1] = ids[order], rows[order]
        return cls(start, seed, size, torch.from_numpy(entries).to(device))


class IdIndex:
    """Rows added since an `earlier` index get a table of their own, which overrides the others."""

    def __init__(self, catalog: Catalog, device: torch.device, earlier: IdIndex | None) -> None:
        self._catalog = catalog
        self._tables: list[_Table] = []
        self._by_row = torch.empty(0, dtype=torch.int64, device=device)
        if earlier is not None and has_ids_of(catalog, earlier._catalog):
            self._tables, self._by_row = list(earlier._tables), earlier._by_row
        start, stop, tables = len(self._by_row), catalog.size, self._tables
        if start == stop and tables:
            return
        added = torch.tensor(catalog.to_ids(np.arange(start, stop)), device=device)
        self._by_row = torch.cat([self._by_row, added])
        while tables and start - tables[-1].start <= _TABLE_RATIO * (stop - start):
            start = tables.pop().start
        rows = np.arange(start, stop)
        rows = rows[catalog.is_live(rows)]
        tables.append(_Table.of(start, catalog.to_ids(rows), rows, device))

    def to_rows(self, tape: Tape, ids: Tensor) -> Tensor:
        """An id that has been removed may get its old row, which the kernels then refuse."""
        size, depth = ids.shape
        rows = tape.empty(size, depth, dtype=torch.int32)
        programs = size * -(-depth // _TILE)
        for place, table in enumerate(self._tables):
            integers = ids.stride(0), table.seed, table.homes, depth, int(place > 0)
            tape.launch(_find_rows, programs, 2, (table.entries, ids, rows), integers, (_TILE,))
        return rows

    def name(self, tape: Tape, rows: Tensor) -> None:
        """Replace rows with their ids, in place."""
        count = rows.numel()
        tape.launch(_name_rows, -(-count // _TILE), 2, (self._by_row, rows), (count,), (_TILE,))
