"""What fitting a Cascade and fitting a Router share."""

from collections.abc import Callable
from typing import Any

from ..contract import Backend, Prepared


def prepare_sample(store: Any, queries: Any) -> Any:
    """`queries`, rotated once for the many passes that fitting makes."""
    if not isinstance(store, Backend):
        raise TypeError(f"store is a {type(store).__name__}; pass Store.build(docs)")
    if not isinstance(queries, Prepared):
        queries = store.prepare(queries)  # type: ignore[attr-defined]
    if queries.values.ndim != 2:
        raise ValueError("queries is one vector; fit on a matrix of sample queries")
    return queries


def bisect(
    holds: Callable[[float], bool], low: float, high: float, steps: int
) -> tuple[float, float]:
    """Narrow (low, high) round the point from which `holds` is true."""
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low, high
