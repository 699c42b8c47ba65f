"""Splits a batch into the queries that share a filter, and joins their results again."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._util.arrays import Rows, is_tensor
from ..ids import Subset
from .results import RangeResult, Result


def split_by_subset(subsets: Sequence[object], queries: int) -> dict[Subset, Rows]:
    """The places of each subset's queries."""
    if len(subsets) != queries:
        raise ValueError(
            f"allow has {len(subsets)} subsets but there are {queries} queries; "
            "pass one for each query, or a single one for all"
        )
    groups: dict[Subset, list[int]] = {}
    for place, subset in enumerate(subsets):
        if not isinstance(subset, Subset):
            raise TypeError(f"allow[{place}] is {subset!r:.80}; pass store.subset(ids)")
        groups.setdefault(subset, []).append(place)
    return {subset: np.array(places) for subset, places in groups.items()}


def joined_results(parts: Sequence[Result], order: Rows) -> Result:
    """`order` has the place of each query among those of all the parts."""
    return Result(*(_joined(arrays)[order] for arrays in zip(*parts, strict=True)))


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
