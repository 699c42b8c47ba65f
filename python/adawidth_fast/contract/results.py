"""What the public calls return. Arrays are tensors wherever the queries were."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._util.arrays import Array, Floats, Rows, is_tensor
from .._util.checks import Metric


class Result(NamedTuple):
    """Each query's best k, best first. Empty places hold -inf and -1 (None for strings)."""

    scores: Floats
    ids: Array


class RangeResult(NamedTuple):
    """Query i has the places from offsets[i] up to offsets[i + 1], best first."""

    offsets: Rows
    scores: Floats
    ids: Array


class _Reads(NamedTuple):
    mean_width: Array
    bytes_read: Array


class Cost(_Reads):
    """For each query: the coordinates read of a candidate on average, and all the bytes touched.

    It unpacks as those two. The other attributes are known by name alone.
    """

    pages_read: Array  # the 4 kB pages needed of whatever is on disk
    as_exact: Array  # whether a fitted plan could not vouch for the query, and ran as `Exact`
    reason: str  # why, if it did for any

    @classmethod
    def of(cls, reads: tuple[Array, Array], pages: Array, as_exact: Array, reason: str) -> Cost:
        cost = cls(*reads)
        cost.pages_read, cost.as_exact, cost.reason = pages, as_exact, reason
        return cost

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, pages_read={self.pages_read!r}, reason={self.reason!r})"


class Space(NamedTuple):
    """The coordinates that a store's rows are in. Fitted plans and prepared queries keep to one."""

    adapter: str | None  # the adapter's fingerprint; None for a plain matrix
    metric: Metric
    width: int


@dataclass(frozen=True, eq=False)
class Prepared:
    """Queries rotated by `store.prepare`, accepted wherever queries are. Index it like an array."""

    values: Floats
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


def on_host(values: Any) -> Any:
    """An argument, moved to the CPU if it is a tensor."""
    if isinstance(values, Prepared):
        return Prepared(on_host(values.values), values.space)
    return values.cpu() if is_tensor(values) else values
