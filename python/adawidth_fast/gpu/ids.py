"""A store's own integer ids, looked up on the device."""

import numpy as np
import torch
from torch import Tensor

from ..store.catalog import Catalog

_UNKNOWN = -2  # a row that the kernels record as a fault


class IdTable:
    def __init__(self, catalog: Catalog, device: torch.device) -> None:
        # Padding is an entry like any other: id -1 at row -1.
        ids, rows = np.append(catalog.live_ids, -1), np.append(catalog.live_rows, -1)
        order = np.argsort(ids)
        by_row = np.full(catalog.size + 1, -1)
        by_row[rows] = ids
        self._sorted, self._rows, self._by_row = (
            torch.from_numpy(array).to(device)
            for array in (ids[order], rows[order].astype(np.int32), by_row)
        )

    def to_rows(self, ids: Tensor) -> Tensor:
        ids = ids.long().contiguous()
        places = torch.searchsorted(self._sorted[:-1], ids)
        return self._rows[places].masked_fill_(self._sorted[places] != ids, _UNKNOWN)

    def to_ids(self, rows: Tensor) -> Tensor:
        return self._by_row[rows]
