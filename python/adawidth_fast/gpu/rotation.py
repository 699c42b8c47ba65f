"""An adapter on a device."""

import numpy as np
import torch
from torch import Tensor

from ..adapter import Adapter
from ..kernels.rotate import MATRIX_GAIN, STEP, rotate_kernel
from .launch import Launcher

_WIDEST_TILE = 256
TILES = None

_rotate = Launcher(rotate_kernel)


class Rotation:
    def __init__(self, adapter: Adapter, width: int, device: torch.device) -> None:
        self._device, self._dim = device, adapter.dim
        self._columns = -(-width // _WIDEST_TILE) * _WIDEST_TILE
        matrix = np.zeros((self._columns, -(-self._dim // STEP.value) * STEP.value), np.float32)
        matrix[:width, : self._dim] = adapter.matrix[:, :width].T * np.float32(MATRIX_GAIN.value)
        high = matrix.astype(np.float16)
        self._halves = torch.from_numpy(np.stack([high, matrix - high], dtype="f2")).to(device)

    def apply(self, queries: Tensor, width: int) -> Tensor:
        """The first `width` rotated coordinates in fp32, and up to 15 more."""
        size, stride, width = queries.shape[0], queries.stride(0), -(-width // 16) * 16
        rotated = torch.empty(size, width, dtype=torch.float32, device=self._device)
        warps, rows, columns = (8, 128, 128) if size > 4096 else (4, 64, 64 if size > 256 else 16)
        if TILES:
            warps, rows, columns = TILES
        aligned = queries.data_ptr() % 16 == 0 and stride % 8 == 0
        _rotate(
            self._device,
            -(-size // rows) * -(-width // columns),
            warps,
            (queries, self._halves, rotated),
            (stride, size, width),
            (self._dim, self._columns, aligned, rows, columns),
        )
        return rotated
