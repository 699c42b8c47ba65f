"""A few bits of each row, which bound its score. `src/plane.h` has the bytes of a plane."""

from .fitting import fit_sketch
from .sketch import SCOUT, SKETCH_VERSION, Plane, Sketch

__all__ = ["SCOUT", "SKETCH_VERSION", "Plane", "Sketch", "fit_sketch"]
