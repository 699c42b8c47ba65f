"""The CPU back end: hands checked arrays to the core."""

import mmap
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._util.arrays import Array, Floats, Rows, as_documents
from ._util.checks import Metric
from ._util.limits import cpu_quota
from .contract import HostBackend, HostQueries, Program, Scope, Space, Traits, exact_program
from .ids import Catalog

if quota := cpu_quota():
    _core.set_cpu_quota(quota)


class CpuBackend(HostBackend):
    documents: _core.Documents

    def rerank_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Floats, Rows]:
        return _core.rerank(self.documents, *queries, program.native, rows, k, skip)

    def explain_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Array, Array, Array, Array]:
        return _core.explain(self.documents, *queries, program.native, rows, k, skip)

    def score_rows(
        self, queries: HostQueries, rows: Rows, start: int, stop: int, skip: bool
    ) -> Floats:
        return _core.score(self.documents, *queries, rows, start, stop, skip)

    def estimate_rows(self, queries: HostQueries, program: Program, rows: Rows) -> Floats:
        return _core.estimate(self.documents, *queries, program.native, rows)

    def search_rows(
        self, queries: HostQueries, program: Program, k: int, scope: Scope, by_sums: bool = False
    ) -> tuple[Floats, Rows]:
        return _core.search(self.documents, *queries, program.native, k, *scope, by_sums)

    def range_rows(
        self, queries: HostQueries, floor: float, limit: int, scope: Scope
    ) -> tuple[Rows, Floats, Rows] | None:
        program = exact_program(self.traits).native
        return _core.range_search(self.documents, *queries, program, floor, limit, *scope)


@cache  # a matrix is wrapped on every call, so this shows in a small one
def plain_traits(metric: Metric, width: int) -> Traits:
    return Traits(Space(None, metric, width))


class CpuMatrix(CpuBackend):
    """A user's matrix, read in place."""

    def __init__(self, docs: ArrayLike, metric: Metric) -> None:
        matrix = as_documents(docs)
        self.documents = _core.Documents(matrix, metric, _is_mapped(matrix))
        self._size, width = matrix.shape
        self.traits = plain_traits(metric, width)

    @cached_property
    def catalog(self) -> Catalog:  # type: ignore[override]
        return Catalog.empty().with_numbers(self._size)


def _is_mapped(array: Array) -> bool:
    owner: object = array.base
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)
