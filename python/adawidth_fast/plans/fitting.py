"""What fitting a Cascade and fitting a Router share."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Backend, Prepared
from ..checks import whole_number


def prepare_sample(store: Any, queries: Any) -> Any:
    """`queries`, rotated once for the many passes that fitting makes."""
    if not isinstance(store, Backend):
        raise TypeError(f"store is a {type(store).__name__}; pass Store.build(docs)")
    if not isinstance(queries, Prepared):
        queries = store.prepare(queries)  # type: ignore[attr-defined]
    if queries.values.ndim != 2:
        raise ValueError("queries is one vector; fit on a matrix of sample queries")
    return queries


def checked_widths(widths: Sequence[int], full: int) -> tuple[int, ...]:
    if not hasattr(widths, "__len__"):
        raise TypeError(f"widths={widths!r} is not a sequence; pass widths such as (32, 64, 128)")
    limit = f"the documents' {full} dimensions"
    ladder = tuple(whole_number("width", width, 1, full, limit) for width in widths)
    if not ladder or list(ladder) != sorted(set(ladder)):
        raise ValueError(f"widths={ladder} must ascend; pass widths such as (32, 64, 128)")
    return ladder


def checked_number(name: str, value: Any, low: float, high: float, remedy: str = "") -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise ValueError(f"{name}={value!r} is out of range; pass {low:g} to {high:g}{remedy}")
    return float(value)


def bisect(
    holds: Callable[[float], bool], low: float, high: float, steps: int
) -> tuple[float, float]:
    """Narrow (low, high) round the point from which `holds` is true."""
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low, high
