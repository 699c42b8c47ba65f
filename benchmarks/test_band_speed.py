"""Each kernel at each width, beside the floor of touching the same bytes."""

from dataclasses import dataclass

import pytest

import adawidth_fast as aw
from adawidth_fast import _core
from adawidth_fast.contract import Program, Stage

WIDTHS = pytest.mark.parametrize("width", [32, 64, 128, 256, None])
ROWS = pytest.mark.parametrize("rows", ["halves", "floats"])
PLANES = pytest.mark.parametrize("planes", [1, 2, 3])


@pytest.fixture(params=_core.available_isas())
def isa(request):
    before = _core.isa()
    _core.use_isa(request.param)
    yield
    _core.use_isa(before)


def stop_at(work, width):
    return min(width or _core.MAX_WIDTH, work.docs.shape[1])


@WIDTHS
@ROWS
def test_row_band(work, measure, rows, width, isa):
    docs, stop = getattr(work, rows), stop_at(work, width)
    measure(lambda q, c: aw.score(q, docs, c, stop=stop, threads=1), f"{rows} to {stop}")


@WIDTHS
@ROWS
def test_row_band_floor(work, measure_floor, rows, width):
    stop = stop_at(work, width)
    measure_floor(getattr(work, rows), aw.Prefix(stop), f"{rows} to {stop}")


@dataclass(frozen=True)
class FirstPlanes(aw.Plan):
    """Reads so many planes of every candidate, and then the rows of the best k."""

    count: int

    def program(self, traits, k, searching):
        gate = Stage("sketch", self.count, "margin", 0)
        return Program((gate, Stage("whole", traits.space.width, "select")))


@PLANES
def test_planes(work, measure, planes, isa):
    rank = work.ranker(work.store, FirstPlanes(planes))
    measure(rank, f"sketch to plane {planes}", prepare=work.store.prepare)


@PLANES
def test_planes_floor(work, measure_floor, planes):
    measure_floor(work.store, FirstPlanes(planes), f"sketch to plane {planes}")


@pytest.mark.parametrize("batch", [1, 200])
@pytest.mark.parametrize("width", [64, None])
def test_rotation(work, measure, width, batch, isa):
    adapter, stop = work.store.adapter, stop_at(work, width)
    measure(lambda q, c: adapter.transform(q, stop, threads=1), f"rotation to {stop}", batch)
