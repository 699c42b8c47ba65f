"""What `rerank`, `explain` and `score` ask of the documents, wherever those live."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._util.checks import Metric

if TYPE_CHECKING:
    from ..plans import Plan


class Result(NamedTuple):
    """Each shortlist's best k, best first. Empty places hold -inf and -1 (None for strings)."""

    scores: Any
    ids: Any


class Cost(NamedTuple):
    """For each query: the coordinates read of a candidate on average, and all the bytes touched."""

    mean_width: Any
    bytes_read: Any


class Space(NamedTuple):
    """The coordinates that a store's rows are in. Fitted plans and prepared queries keep to one."""

    adapter: str | None  # the adapter's fingerprint; None for a plain matrix
    metric: Metric
    width: int


@dataclass(frozen=True, eq=False)
class Prepared:
    """Queries rotated by `store.prepare`, accepted wherever queries are. Index it like an array."""

    values: Any
    space: Space

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, queries: Any) -> Prepared:
        if self.values.ndim == 1 or isinstance(queries, tuple):
            raise IndexError("prepared queries can be indexed by query, not by coordinate")
        return replace(self, values=self.values[queries])

    def values_for(self, space: Space) -> Any:
        if (self.space.adapter, self.space.width) != (space.adapter, space.width):
            raise ValueError(
                f"queries were prepared for adapter {self.space.adapter} at width "
                f"{self.space.width}, but these documents have adapter {space.adapter} and width "
                f"{space.width}; pass the raw queries, or prepare them with this store"
            )
        return self.values


class Backend:  # not an ABC, whose isinstance is slow enough to show in a small call
    """Documents that can be scored. The public calls check every argument but the arrays first."""

    _space: Space
    _has_sketch = True  # guides the default widths of a Cascade

    @property
    def metric(self) -> Metric:
        return self._space.metric

    @property
    def width(self) -> int:
        """How many coordinates each document has here."""
        return self._space.width

    @property
    def plans(self) -> Mapping[str, Plan]:
        return {}

    def _rerank(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Result:
        raise NotImplementedError

    def _explain(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Cost:
        raise NotImplementedError

    def _search(self, queries: Any, k: int, plan: Plan, allow: Any, threads: int) -> Result:
        raise TypeError(f"search cannot scan a {type(self).__name__}; pass a Store on the CPU")

    def _score(
        self, queries: Any, candidates: Any, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        """The sums over [start, stop), in a new array of the candidates' shape."""
        raise NotImplementedError
