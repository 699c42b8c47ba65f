"""Microbenchmarks: `pytest benchmarks [--data FILE.npz] [--rows N] [-k NAME]`."""

import itertools

import pytest
from threadpoolctl import threadpool_limits

from adawidth_fast import _core
from adawidth_fast.bench import Workload

CACHED_ROWS = 2000


def pytest_addoption(parser):
    parser.addoption("--data", help="a .npz data set; by default, synthetic 768-d vectors")
    parser.addoption("--rows", type=int, default=300_000, help="rows of the cases in DRAM")


@pytest.fixture(scope="session", params=["cache", "dram"])
def work(request):
    rows, data = request.config.getoption("--rows"), request.config.getoption("--data")
    whole = Workload.load(data, rows)
    if request.param == "dram":
        return whole
    return Workload(whole.docs[:CACHED_ROWS], whole.queries, whole.sample, CACHED_ROWS)


@pytest.fixture
def measure(benchmark, work, request):
    """Times call(queries, candidates) on fresh shortlists each round, in a table of its own."""

    def run(call, group, batch=200, shuffled=True, prepare=lambda queries: queries):
        benchmark.group = f"{group}, {request.node.callspec.params['work']}, {batch} a call"
        benchmark.extra_info.update(isa=_core.isa(), rows=work.rows, queries=batch)

        def calls():
            while True:
                candidates = work.candidates(shuffled)
                for i in range(0, len(work.queries) - batch + 1, batch):
                    yield (prepare(work.queries[i : i + batch]), candidates[i : i + batch]), {}

        inputs = calls()
        with threadpool_limits(1):
            rounds = max(7, 300 // batch)
            benchmark.pedantic(call, setup=lambda: next(inputs), rounds=rounds, warmup_rounds=2)

    return run


@pytest.fixture
def measure_floor(benchmark, work, request):
    """Times merely touching the lines that a plan reads, in the table of the same group."""

    def run(docs, plan, group, batch=200):
        benchmark.group = f"{group}, {request.node.callspec.params['work']}, {batch} a call"
        replays = [work.reads(docs, plan, work.candidates()[:batch]) for _ in range(12)]
        turns = itertools.cycle(replays)
        benchmark.pedantic(lambda: next(turns).touch(), rounds=12, warmup_rounds=12)

    return run
