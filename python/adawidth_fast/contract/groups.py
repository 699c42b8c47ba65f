"""Splits a batch by its filters or the lengths of its lists, and joins the results again."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._util.arrays import Rows, is_tensor
from ..ids import Subset
from .results import Cost, RangeResult, Result

T = TypeVar("T")
Join: TypeAlias = Callable[[Sequence[T], Rows], T]

_PLACE = re.compile(r"\b(queries\[|candidates\[|exclude\[)(\d+)")


def in_groups(call: Callable[[Rows], T], groups: Sequence[Rows], join: Join[T]) -> T:
    """Call with the places of each group's queries, as if the whole batch were one call."""
    parts = []
    for places in groups:
        try:
            parts.append(call(places))
        except (IndexError, TypeError, ValueError) as error:
            error.args = (_renumbered(str(error), places),)
            raise
    return join(parts, np.argsort(np.concatenate(groups)))


def _renumbered(message: str, places: Rows) -> str:
    """A back end counts the queries of its group, but the caller those of the batch."""
    return _PLACE.sub(lambda found: f"{found[1]}{places[int(found[2])]}", message, count=1)


def split_by_subset(subsets: Sequence[Subset]) -> list[Rows]:
    """The places of each subset's queries."""
    groups: dict[Subset, list[int]] = {}
    for place, subset in enumerate(subsets):
        groups.setdefault(subset, []).append(place)
    return list(map(np.array, groups.values()))


def joined_results(parts: Sequence[Result], order: Rows) -> Result:
    """`order` has the place of each query among those of all the parts."""
    return Result(*(_joined(arrays)[order] for arrays in zip(*parts, strict=True)))


def joined_costs(parts: Sequence[Cost], order: Rows) -> Cost:
    figures = zip(*((*part, part.pages_read, part.as_exact) for part in parts), strict=True)
    width, size, pages, as_exact = (_joined(arrays)[order] for arrays in figures)
    return Cost.of((width, size), pages, as_exact, max(part.reason for part in parts))


def joined_ranges(parts: Sequence[RangeResult], order: Rows) -> RangeResult:
    counts = np.concatenate([np.diff(part.offsets.tolist()) for part in parts])
    starts, counts = (np.cumsum(counts) - counts)[order], counts[order]
    offsets = np.concatenate([[0], np.cumsum(counts)])
    places = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
    like: Any = parts[0].offsets
    return RangeResult(
        like.new_tensor(offsets) if is_tensor(like) else offsets,
        _joined([part.scores for part in parts])[places],
        _joined([part.ids for part in parts])[places],
    )


def _joined(arrays: Sequence[Any]) -> Any:
    return sys.modules["torch"].cat(arrays) if is_tensor(arrays[0]) else np.concatenate(arrays)
