"""A plan becomes a program: a list of stages, which every back end runs alike."""

from __future__ import annotations

import sys
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from .. import _core
from .._util.arrays import Array, Floats
from ..sketch import SCOUT, Sketch
from .results import Space

# A gate drops few rows until the bound is this small a share of the rows' variance.
_USEFUL_LOOSENESS = 0.25


class Stage(NamedTuple):
    """Read each remaining candidate's `source` up to `stop`, and then apply the `rule`.

    Sources:
        sketch: so many planes. The first alone is the scout, and more are the chain.
        prefix: so many fp16 coordinates of the row.
        whole: the stored row, afresh, which gives the final score.

    Rules, where a candidate has a sum so far and a bound on how far off that is:
        bound: finish those that lead, and drop any whose sum + bound is below the k-th best score.
        interval: drop any whose sum + bound is below the k-th best sum - bound. No row is read.
        margin: drop any whose sum + factor * bound is below the k-th best sum.
        route: rank, and let the program's trees choose where the query's next stage stops.
        select: return the best k. Every program ends with this.

    A back end may leave out `bound` and `interval` stages, since they never change the result.
    """

    source: Literal["sketch", "prefix", "whole"]
    stop: int
    rule: Literal["bound", "interval", "margin", "route", "select"]
    factor: float = 1


class Trees(NamedTuple):
    """What a `route` stage decides by. See `Router`."""

    widths: tuple[int, ...]
    price: float
    features: Array
    thresholds: Floats
    leaves: Floats


@dataclass(frozen=True, eq=False)
class Program:
    stages: tuple[Stage, ...]
    trees: Trees | None = None
    # A query with fewer or more candidates than `depths` runs `otherwise` instead.
    depths: tuple[int, int] = (0, sys.maxsize)
    otherwise: Program | None = None
    reason: str = ""  # why a fitted plan runs as `Exact`: always, or where it gives way
    newest: int = 0  # the store's last so many rows run `otherwise` too, apart from the rest

    @cached_property
    def native(self) -> _core.Program:
        router = None
        if self.trees is not None:
            forest = _core.Forest(self.trees.features, self.trees.thresholds, self.trees.leaves)
            router = _core.Router(self.trees.widths, forest, self.trees.price)
        otherwise = self.otherwise.native if self.otherwise else None
        return _core.Program(self.stages, router, *self.depths, otherwise, self.newest)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def is_exact(self) -> bool:
        return self.stages[-1].source == "whole" and self.stages[0].rule != "margin"

    def for_depth(self, depth: int) -> Program:
        fewest, most = self.depths
        return self if self.otherwise is None or fewest <= depth <= most else self.otherwise


@dataclass(frozen=True, eq=False)
class Traits:
    """What a plan needs to know of the documents that it will run on."""

    space: Space
    rows: int = 0
    rows_written: int = 0  # ever, so that replacing documents shows too
    sketch: Sketch | None = None  # if the back end reads planes
    planes_in_memory: int = sys.maxsize
    prefix_stops: tuple[int, ...] = ()  # where `Exact` gates without planes
    rows_on_disk: bool = False
    ranks_newest_apart: bool = False  # whether it runs a program with `newest`


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule for which candidates are read further. Plans are immutable."""

    def program(self, traits: Traits, k: int, searching: bool) -> Program:
        """The stages for a call that wants k results, of the whole store if `searching`."""
        raise NotImplementedError

    def misfit(self, space: Space) -> str | None:
        """Why the plan is not for documents in `space`, if it is not."""
        return None


@lru_cache(maxsize=256)
def program_for(plan: Plan, traits: Traits, k: int, searching: bool) -> Program:
    return plan.program(traits, k, searching)


def exact_program(traits: Traits, reason: str = "", searching: bool = True) -> Program:
    gates = [Stage("prefix", stop, "bound") for stop in traits.prefix_stops]
    sketch = traits.sketch
    if sketch and not (searching or traits.rows_on_disk or sketch.separates_neighbours):
        gates = []
    elif sketch:
        planes = sketch.planes[: traits.planes_in_memory]
        chain = range(SCOUT + 2, len(planes) + 1)
        stops = [stop for stop in chain if planes[stop - 1].looseness <= _USEFUL_LOOSENESS]
        gates = [Stage("sketch", stop, "bound") for stop in stops or chain[-1:]]
        if traits.rows_on_disk:  # where a page costs more than any arithmetic
            gates = [gate._replace(rule="interval") for gate in gates]
    return Program((*gates, Stage("whole", traits.space.width, "select")), reason=reason)
