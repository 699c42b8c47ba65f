"""Each kernel at each width, beside the floor of touching the same bytes."""

import pytest

import adawidth_fast as aw
from adawidth_fast import _core

WIDTHS = pytest.mark.parametrize("width", [32, 64, 128, 256, None])
ROWS = pytest.mark.parametrize("rows", ["halves", "floats"])
BANDS = pytest.mark.parametrize("bands", [1, 2])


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


def sketch_plan(work, bands):
    """Reads so many int8 bands of every candidate, and then the rows of the best k."""
    if _core.sketch_bands(work.store.width) < bands:
        pytest.skip("the vectors are too narrow")
    return aw.Cascade(work.store._space, work.k, 0, (bands * _core.BAND_CODES,), (0,))


@BANDS
def test_sketch_band(work, measure, bands, isa):
    rank = work.ranker(work.store, sketch_plan(work, bands))
    measure(rank, f"int8 bands: {bands}", prepare=work.store.prepare)


@BANDS
def test_sketch_band_floor(work, measure_floor, bands):
    measure_floor(work.store, sketch_plan(work, bands), f"int8 bands: {bands}")


@pytest.mark.parametrize("batch", [1, 200])
@pytest.mark.parametrize("width", [64, None])
def test_rotation(work, measure, width, batch, isa):
    adapter, stop = work.store.adapter, stop_at(work, width)
    measure(lambda q, c: adapter.transform(q, stop, threads=1), f"rotation to {stop}", batch)
