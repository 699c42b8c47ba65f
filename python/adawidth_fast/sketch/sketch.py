"""A fitted sketch: its planes, the columns that hold them, and its saved form."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from .. import _core
from .._util.arrays import Floats
from .._util.checks import Metric

# Raise this when the planes' bytes change. A store of another version is served without its
# sketch until it is rewritten.
SKETCH_VERSION = 2

SCOUT = 0  # the plane that stands alone; the others form a chain

_HOTTEST_BYTES = 128  # of a row: what `Exact` reads of every candidate


class Plane(NamedTuple):
    """Codes of `bits` bits for the coordinates from `start` on, one for each of the scales."""

    bytes: int  # in a row
    bits: int
    start: int
    scales: Floats
    weights: Floats  # of every coordinate, in the bound on what is left after this plane
    looseness: float  # the typical size of that bound, as a share of the rows' variance


@dataclass(frozen=True, eq=False)
class Sketch:
    metric: Metric
    mean: Floats
    planes: tuple[Plane, ...]
    score_spread: float  # how much a query's scores typically differ, in the units of `looseness`

    @property
    def separates_neighbours(self) -> bool:
        """Whether the bound gets tight enough to drop any of a query's nearest rows.

        If not, as for wide rows of pure noise, it still drops the far rows that a search meets.
        """
        return self.planes[-1].looseness < self.score_spread

    @cached_property
    def native(self) -> _core.Sketch:
        return _core.Sketch(self.metric, self.mean, [plane[:5] for plane in self.planes])

    def __reduce__(self) -> tuple[type[Sketch], tuple[object, ...]]:
        return Sketch, (self.metric, self.mean, self.planes, self.score_spread)

    @cached_property
    def columns(self) -> dict[str, int]:
        """The name of each plane's column, and the bytes of one of its rows."""
        return {f"plane:{number}": plane.bytes for number, plane in enumerate(self.planes)}

    @property
    def chain_columns(self) -> list[str]:
        """In the order that a candidate meets them."""
        return list(self.columns)[SCOUT + 1 :]

    @property
    def hottest_columns(self) -> list[str]:
        ends = np.cumsum([self.columns[name] for name in self.chain_columns])
        return self.chain_columns[: int(np.searchsorted(ends, _HOTTEST_BYTES, "right"))]

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {
                "mean": self.mean,
                "shapes": np.array([(*p[:3], len(p.scales)) for p in self.planes], np.uint32),
                "scales": np.concatenate([plane.scales for plane in self.planes]),
                "weights": np.stack([plane.weights for plane in self.planes]),
                "looseness": np.array([plane.looseness for plane in self.planes], np.float32),
                "score_spread": np.array([self.score_spread], np.float32),
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes, metric: Metric) -> Sketch:
        """Raises ValueError unless `data` holds a well-formed sketch."""
        try:
            arrays = safetensors.numpy.load(data)
            shapes = arrays["shapes"]
            scales = np.split(arrays["scales"], np.cumsum(shapes[:-1, 3]))
            parts = (
                *shapes[:, :3].T.tolist(),
                scales,
                arrays["weights"],
                arrays["looseness"].tolist(),
            )
            spread = arrays["score_spread"].item()
            sketch = cls(metric, arrays["mean"], tuple(map(Plane, *parts)), spread)
            sketch.native  # noqa: B018 (building it checks the planes)
        except (safetensors.SafetensorError, IndexError, KeyError, TypeError) as error:
            raise ValueError(f"it is not a sketch ({error!r:.200})") from error
        return sketch
