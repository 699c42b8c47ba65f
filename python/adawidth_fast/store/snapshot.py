"""A store's contents at one moment. Nothing in a snapshot ever changes."""

from dataclasses import dataclass
from typing import TypeAlias

from ..arrays import Array, Floats
from ..cpu import View

Runs: TypeAlias = tuple[Array, Array]  # a column's saved rows, then those added since


@dataclass(frozen=True, eq=False)
class Snapshot(View):
    rows: Runs  # fp16, (n, width)
    norms: Runs  # fp32, (n,), rounded up
    sketch: tuple[Floats, Runs, Runs] | None  # scales; int8 first band; int8 other bands
    removed: Array | None  # uint8, a bit for each row, lowest first
