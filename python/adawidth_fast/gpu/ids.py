"""A store's own integer ids, looked up on the device."""

import secrets

import numpy as np
import torch
from torch import Tensor

from ..ids import Catalog
from ..kernels.ids import MIXER, find_rows_kernel, name_rows_kernel
from .launch import Launcher
from .tape import Tape

_TILE = 128

_find_rows = Launcher(find_rows_kernel)
_name_rows = Launcher(name_rows_kernel)


class IdTable:
    """A hash table that is a third full, so that most ids take one read of memory."""

    def __init__(self, catalog: Catalog, device: torch.device) -> None:
        ids, rows = catalog.live_ids, catalog.live_rows
        self._seed, self._homes = secrets.randbits(31), min(3 * len(ids), 2**31 - 1)
        mixed = (ids ^ self._seed).astype(np.uint64) * np.uint64(MIXER.value)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(MIXER.value)
        homes = (mixed >> np.uint64(33)).astype(np.int64) * self._homes >> 31
        # Inserted in order of home, each id takes its home or the entry after the last one taken.
        order, counts = np.argsort(homes), np.arange(len(ids))
        places = np.maximum.accumulate(homes[order] - counts) + counts
        table = np.full((places.max(initial=self._homes) + 2, 2), -1)
        table[places, 0], table[places, 1] = ids[order], rows[order]
        by_row = np.full(catalog.size, -1)
        by_row[rows] = ids
        self._table, self._by_row = (torch.from_numpy(part).to(device) for part in (table, by_row))

    def to_rows(self, tape: Tape, ids: Tensor) -> Tensor:
        size, depth = ids.shape
        rows = tape.empty(size, depth, dtype=torch.int32)
        integers = ids.stride(0), self._seed, self._homes, depth
        programs = size * -(-depth // _TILE)
        tape.launch(_find_rows, programs, 2, (self._table, ids, rows), integers, (_TILE,))
        return rows

    def name(self, tape: Tape, rows: Tensor) -> None:
        """Replace rows with their ids, in place."""
        count = rows.numel()
        tape.launch(_name_rows, -(-count // _TILE), 2, (self._by_row, rows), (count,), (_TILE,))
