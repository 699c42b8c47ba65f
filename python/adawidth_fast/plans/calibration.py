"""Calibrates a Cascade by conformal risk control."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core
from .._util.checks import MAX_RESULTS, Missing, checked_number, checked_widths, whole_number
from ..api import explain, rerank, search
from .base import Plan
from .cascade import Cascade
from .fitting import bisect, prepare_sample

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

    def safe(plan: Cascade) -> bool:
        # Count one more query, which loses everything. If the mean loss is still within the
        # target, so is the expected loss on a new query like these. That is an average over
        # samples; a standard error more makes it hold for most single samples too.
        pairs = zip(exact, hits(plan), strict=True)
        losses = np.array([len(wanted - found) / len(wanted) for wanted, found in pairs if wanted])
        risk = (losses.sum() + 1) / (count + 1) + losses.std() / math.sqrt(count)
        return bool(risk <= 1 - recall + 1e-12)

    def bytes_read(plan: Plan | None) -> int:
        cost = explain(queries, store, candidates, k, plan=plan, missing=missing)
        return int(cost.bytes_read.sum())

    if widths is not None or not store._has_sketch or ladder[:1] != (_core.BAND_CODES,):
        return _tightest(template, ladder, safe)
    # On a flat spectrum many rows pass every early gate, and a gate at the sketch's end spares
    # reading them whole. On others it is wasted, but that costs too little to show in a search.
    if candidates is not None:
        plan = _tightest(template, ladder, safe)
        if bytes_read(plan) <= bytes_read(None):
            return plan
    last_band = space.width - space.width % _core.BAND_CODES
    return _tightest(template, tuple(sorted({*ladder, last_band})), safe)


def _tightest(
    template: Cascade, ladder: tuple[int, ...], safe: Callable[[Cascade], bool]
) -> Cascade:
    """The safe plan with the smallest factor at these gates, or else one with no gates."""

    def plan_at(factor: float) -> Cascade:
        return replace(template, widths=ladder, factors=(factor,) * len(ladder))

    high = 0.25
    while not safe(plan_at(high)):
        if high == _LARGEST_FACTOR:
            return template
        high *= 2
    low = high / 2 if high > 0.25 else 0
    return plan_at(bisect(lambda factor: safe(plan_at(factor)), low, high, steps=8)[1])
