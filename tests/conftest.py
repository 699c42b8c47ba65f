import pytest
from hypothesis import HealthCheck, settings

from adawidth_fast import _core
from backends import BACKENDS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=_core.available_isas())
def isa(request):
    """Runs the test once for each instruction set that this CPU has."""
    before = _core.isa()
    _core.use_isa(request.param)
    yield request.param
    _core.use_isa(before)


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
