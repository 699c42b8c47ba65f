"""The sketch that a GPU holds in place of planes. It is made from the rows, and never saved.

A band covers BAND_CODES coordinates of a row in BAND_BYTES: an int8 code for each, then two
bfloat16, the step and the tail. Coordinate j is within half a step, times scales[j], of
centre[j] + scales[j] * step * code. The tail is at least the norm of all later coordinates.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _core
from .._util.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

BAND_CODES = 124
BAND_BYTES = 128
LARGEST_CODE = 127
CODES_NORM = 500  # no band's codes are longer, which bounds what rounding a query can cost
CODE_ERROR = 0.501  # steps, with the encoder's own rounding

_FEWEST_ROWS = 64


def band_ends(width: int) -> range:
    return range(BAND_CODES, width + 1, BAND_CODES)


class BandFit(NamedTuple):
    """Any centre and any positive scales give exact results."""

    centre: Floats
    scales: Floats
    tail_shares: tuple[float, ...]  # the energy after each band, over the rows' variance

    @classmethod
    def of(cls, sample: Floats) -> BandFit:
        width = sample.shape[1]
        if len(sample) < _FEWEST_ROWS or not np.ptp(sample, axis=0).any():
            sample = np.outer([1, -1], np.ones(width)).astype(np.float32)
        centre = np.median(sample, axis=0)
        energy = np.square(sample, dtype=np.float64).mean(0)
        variance = np.square(sample - centre, dtype=np.float64).mean(0)
        # A search rounds the query to int8 too. These scales share the error between the two.
        floor = 1e-4 * variance.mean()
        scales = ((variance + floor) / (energy + floor)) ** 0.25
        shares = [float(energy[end:].sum() / variance.sum()) for end in band_ends(width)]
        return cls(centre, scales.clip(min=_core.LEAST_SCALE).astype(np.float32), tuple(shares))


def encode_bands(rows: Tensor, centre: Tensor, scales: Tensor) -> Tensor:
    """int8 (bands, rows, BAND_BYTES), from float32 rows and on their device."""
    import torch

    def bfloat_above(values: Tensor) -> Tensor:
        return ((values.view(torch.int32) + 0xFFFF) & -0x10000).view(torch.float32)

    ends = band_ends(rows.shape[1])
    scaled = ((rows - centre) / scales)[:, : ends[-1]].reshape(-1, len(ends), BAND_CODES)
    rounding_norm = CODE_ERROR * BAND_CODES**0.5
    steps = scaled.double().norm(dim=2).float() / (CODES_NORM - rounding_norm)
    steps = torch.maximum(steps, scaled.abs().amax(2) / LARGEST_CODE)
    steps = bfloat_above(steps.clamp(min=_core.UNDERFLOW))
    codes = (scaled / steps[:, :, None]).round().to(torch.int8)

    squares = torch.nn.functional.pad(rows.double().square(), (0, 1))
    later = squares.flip(1).cumsum(1).flip(1)[:, ends.start :: ends.step]
    tails = bfloat_above((later.sqrt() * (1 + 2**-22)).float())
    trailers = torch.stack([steps, tails], dim=2).bfloat16().view(torch.int8)
    return torch.cat([codes, trailers], dim=2).transpose(0, 1)
