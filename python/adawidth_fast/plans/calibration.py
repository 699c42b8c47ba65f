"""Calibrates a Cascade by conformal risk control."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core
from ..api import rerank, search
from ..checks import Missing, whole_number
from ..cpu import MAX_RESULTS
from .base import Plan
from .cascade import Cascade
from .fitting import bisect, checked_number, checked_widths, prepare_sample

# The partial sums of two rows can each be off by a whole bound, so 2 is safe for rows of like norm.
_LARGEST_FACTOR = 4.0


def default_widths(width: int, sketch: bool) -> tuple[int, ...]:
    """Whole bands of the sketch, or cache lines of the row, up to two thirds of the width."""
    if sketch and 2 * width >= 3 * _core.BAND_CODES:
        ladder = [_core.BAND_CODES * bands for bands in (1, 2, 3, 5, 9, 17)]
    else:
        ladder = [64, 128, 256, 512, 1024, 2048] if width > 192 else [32, 64, 128]
    return tuple(stop for stop in ladder if 3 * stop <= 2 * width)


def fit_cascade(
    store: Any,
    queries: Any,
    candidates: Any,
    k: int,
    recall: float,
    widths: Sequence[int] | None,
    missing: Missing,
) -> Cascade:
    queries = prepare_sample(store, queries)
    k = whole_number("k", k, 1, MAX_RESULTS)
    recall = checked_number("recall", recall, 0, 0.999999, ", or use Exact() for a recall of 1")
    space = store._space
    if widths is None:
        ladder = default_widths(space.width, store._has_sketch)
    else:
        ladder = checked_widths(widths, space.width)

    def hits(plan: Plan | None) -> list[set[Any]]:
        if candidates is None:
            found = search(queries, store, k, plan=plan)
        else:
            found = rerank(queries, store, candidates, k, plan=plan, missing=missing)
        return [set(row) - {-1, None} for row in found.ids.tolist()]

    exact = hits(None)
    count = sum(map(bool, exact))
    needed = max(1, math.ceil(1 / (1 - recall) - 1 - 1e-9))
    if count < needed:
        raise ValueError(
            f"recall={recall} needs at least {needed} queries with candidates, but there are "
            f"{count}; pass more (ten times as many make a faster plan), or lower the recall"
        )
    template = Cascade(space, k, recall, (), (), whole_store=candidates is None)

    def plan_at(factor: float) -> Cascade:
        return replace(template, widths=ladder, factors=(factor,) * len(ladder))

    def safe(factor: float) -> bool:
        # Count one more query, which loses everything. If the mean loss is still within the
        # target, so is the expected loss on a new query like these. That is an average over
        # samples; a standard error more makes it hold for most single samples too.
        pairs = zip(exact, hits(plan_at(factor)), strict=True)
        losses = np.array([len(wanted - found) / len(wanted) for wanted, found in pairs if wanted])
        risk = (losses.sum() + 1) / (count + 1) + losses.std() / math.sqrt(count)
        return bool(risk <= 1 - recall + 1e-12)

    factor = 0.25
    while not safe(factor):
        if factor == _LARGEST_FACTOR:
            return template
        factor *= 2
    return plan_at(bisect(safe, factor / 2 if factor > 0.25 else 0, factor, steps=8)[1])
