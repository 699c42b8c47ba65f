"""An adapter on a device."""

import numpy as np
import torch
from torch import Tensor

from ..adapter import Adapter
from ..kernels.rotate import MATRIX_GAIN, STEP, rotate_kernel
from .launch import Launcher, is_roomy
from .tape import Tape

_WIDEST_TILE = 128

_rotate = Launcher(rotate_kernel)


class Rotation:
    def __init__(self, adapter: Adapter, width: int, device: torch.device) -> None:
        self._dim = adapter.dim
        self._roomy = is_roomy(device)
        self._columns = -(-width // _WIDEST_TILE) * _WIDEST_TILE
        matrix = np.zeros((self._columns, -(-self._dim // STEP.value) * STEP.value), np.float32)
        matrix[:width, : self._dim] = adapter.matrix[:, :width].T * np.float32(MATRIX_GAIN.value)
        high = matrix.astype(np.float16)
        self._halves = torch.from_numpy(np.stack([high, matrix - high], dtype="f2")).to(device)

    def apply(self, tape: Tape, queries: Tensor, width: int) -> Tensor:
        """The first `width` rotated coordinates in fp32, and up to 15 more."""
        size, stride, width = queries.shape[0], queries.stride(0), -(-width // 16) * 16
        rotated = tape.empty(size, width)
        warps, rows, columns = self._tile(size * width)
        aligned = queries.data_ptr() % 16 == 0 and stride % 8 == 0
        tape.launch(
            _rotate,
            -(-size // rows) * -(-width // columns),
            warps,
            (queries, self._halves, rotated),
            (stride, size, width),
            (self._dim, self._columns, aligned, rows, columns),
        )
        return rotated

    def _tile(self, values: int) -> tuple[int, int, int]:
        """A program's warps, rows and columns: the largest that still spread over the GPU."""
        if values <= 2**16:
            return 4, 16, 32
        if values <= 2**18:
            return 4, 32, 64
        if not self._roomy or values <= 2**19:
            return 4, 64, 64
        return (4, 64, 128) if values <= 2**20 else (8, 128, 128)
