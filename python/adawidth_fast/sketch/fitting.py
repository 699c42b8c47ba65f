"""Chooses a sketch's planes for a sample of rows. Any choice gives exact results."""

import numpy as np

from .. import _core
from .._util.arrays import Floats
from .._util.checks import Metric
from .sketch import SCOUT, Plane, Sketch

NARROWEST = 16  # coordinates; narrower rows are read as fast as any sketch of them

_FEWEST_ROWS = 64
_SCOUT_BYTES = 32
_MOST_PLANES = 16
_TIGHT_ENOUGH = 0.005  # looseness past which another plane drops no more rows
_SHARE_CODED = {2: 0.68, 4: 0.9}  # of what was left, by the bits of a code


def fit_sketch(rows: Floats, metric: Metric, spare_bytes: int) -> Sketch | None:
    """A sketch for rows like these, of about `spare_bytes` a row; None if they are too narrow.

    Each plane goes where it tightens the bound most: on new coordinates, or on old ones again.
    """
    width = rows.shape[1]
    if width < NARROWEST:
        return None
    too_few = len(rows) < _FEWEST_ROWS or not np.ptp(rows, axis=0).any()
    if too_few:
        rows = _typical_rows(width)
    mean = rows.mean(0, dtype=np.float64).astype(np.float32)
    size = _spread(rows - mean).max()
    centred = (rows - mean) / size
    # Queries are taken to be like the rows. Only under L2 are they centred too.
    queries = centred if metric == "l2" else rows / size
    query_spread = _spread(queries)
    variance = float(np.square(_spread(centred)).sum())
    partners = np.random.default_rng(0).permutation(len(rows))
    scores = np.einsum("ij,ij->i", queries, centred[partners])
    deviation = np.quantile(abs(scores), 0.95) / 2  # which a few pairs of copies cannot sway
    score_spread = 1.0 if too_few else float(np.float32(deviation / variance))

    def next_plane(number: int, row_bytes: int, left: Floats) -> Plane:
        """Codes `left` in place."""
        spread = _spread(left)
        # A scan's time goes with its coordinates, so the planes that it reads have 4 bits.
        choices = (2,) if number == SCOUT and width > 64 else (4,) if number <= 2 else (4, 2)
        windows = []
        for bits in choices:
            count = min(width, _core.plane_capacity(number, row_bytes, bits, metric))
            gains = np.convolve(spread * query_spread, np.ones(count), "valid") * _SHARE_CODED[bits]
            windows.append((gains.max(), bits, int(gains.argmax()), count))
        _, bits, start, count = max(windows)
        window = slice(start, start + count)
        scales = _as_scales(spread[window])
        left[:, window] = _core.left_after(row_bytes, bits, scales, left[:, window])
        spread = _spread(left)
        looseness = float(np.float32(spread @ query_spread / variance))
        weights = _as_scales(np.sqrt(spread / query_spread))
        return Plane(row_bytes, bits, start, scales, weights, looseness)

    planes = [next_plane(SCOUT, _SCOUT_BYTES, centred.copy())]
    for row_bytes in _chain_sizes(width, spare_bytes - _SCOUT_BYTES):
        planes.append(next_plane(len(planes), row_bytes, centred))
        if planes[-1].looseness < _TIGHT_ENOUGH:
            break
    return Sketch(metric, mean, tuple(planes), score_spread)


def _chain_sizes(width: int, spare_bytes: int) -> list[int]:
    """Every candidate reads the first, and two lines side by side cost less than two apart."""
    # Narrow rows get a useful sketch whatever it costs. Wide ones keep theirs under a byte a
    # coordinate, which is what stays in memory when the rows are on disk.
    least = 64 if width <= 56 else 128 if width < 128 else 256
    left = max(least, min(spare_bytes, max(320, width * 17 // 20)))
    sizes: list[int] = []
    while left >= 64 and len(sizes) < _MOST_PLANES - 1:
        wanted = 64 if len(sizes) == 1 or width < 128 else 128 if len(sizes) < 5 else 256
        sizes.append(max(size for size in (64, 128, 256) if size <= min(wanted, left)))
        left -= sizes[-1]
    return sizes


def _spread(values: Floats) -> Floats:
    """Each coordinate's root mean square, with a floor for those that a sample leaves at zero."""
    squares = np.einsum("ij,ij->j", values, values, dtype=np.float64) / len(values)
    spread: Floats = np.sqrt(squares + 1e-4 * squares.mean() + 1e-60).astype(np.float32)
    return spread


def _as_scales(values: Floats) -> Floats:
    scales: Floats = np.maximum(values / values.max(), np.float32(_core.LEAST_SCALE))
    return scales


def _typical_rows(width: int) -> Floats:
    """Stands in for a sample that is too small: rows of mean zero whose spread falls slowly."""
    rows = np.random.default_rng(0).standard_normal((128, width)) / (16 + np.arange(width)) ** 0.25
    return np.concatenate([rows, -rows]).astype(np.float32)
