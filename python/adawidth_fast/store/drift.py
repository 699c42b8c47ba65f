"""Whether a store's adapter and plans still suit its rows and today's queries."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..adapter import Adapter
from ..api import explain, rerank, search
from ..cpu import CpuBackend
from ..evaluation import recall
from ..plans import Cascade, Plan, Router
from .encoder import leading_width, packed_share
from .snapshot import Snapshot

_SAMPLE_ROWS = 8192
_FEWEST_ROWS = 200
_MINED_DEPTH = 500
_STANDARD_ERRORS = 3  # a plan that still suits is then flagged about once in several hundred
_WIDTH_TOLERANCE = 0.05


@dataclass(frozen=True)
class PlanDrift:
    """A plan on the sample queries. `target` is a Cascade's recall or a Router's mean width."""

    kind: str
    recall: float  # against Exact()
    mean_width: float
    target: float | None
    ok: bool


@dataclass(frozen=True)
class Drift:
    """The shares are of energy in the first `leading_width` coordinates; None where unmeasured."""

    rows: int
    removed_rows: int
    leading_width: int
    share_at_build: float | None
    share_now: float | None
    share_of_newest: float | None  # the last tenth of the rows
    share_after_refit: float | None
    queries: int
    exact_mean_width: float | None
    plans: dict[str, PlanDrift]
    findings: list[str]  # each with its remedy

    @property
    def ok(self) -> bool:
        return not self.findings

    def as_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        shares = {
            "at the build": self.share_at_build,
            "now": self.share_now,
            "in the newest rows": self.share_of_newest,
            "after a refit": self.share_after_refit,
        }
        known = ", ".join(f"{share:.1%} {when}" for when, share in shares.items() if share)
        lines = [f"Energy in the first {self.leading_width} coordinates: {known or 'unknown'}."]
        if self.share_now is None:
            lines.append(f"Judging the adapter takes {_FEWEST_ROWS} rows that are not zero.")
        if self.exact_mean_width is None:
            lines.append("Judging the plans takes a sample of queries.")
        else:
            lines.append(f"Exact: mean width {self.exact_mean_width:.0f}, {self.queries} queries.")
        for name, plan in self.plans.items():
            target = "" if plan.target is None else f", fitted for {plan.target:g}"
            lines.append(
                f"{name} ({plan.kind}{target}): recall {plan.recall:.3f}, "
                f"mean width {plan.mean_width:.0f}."
            )
        return "\n".join([*lines, *(self.findings or ["No drift found."])])


class _Frozen(CpuBackend):
    """One snapshot for all of a report's calls."""

    def __init__(self, view: Snapshot) -> None:
        self._view, self._space = view, view.encoder.space


def measure_drift(view: Snapshot, queries: Any, candidates: Any, k: int) -> Drift:
    """`queries` are prepared, or None."""
    catalog, at_build = view.catalog, view.encoder.packed_share
    now, newest, refitted = _shares(view)
    findings = []
    if now is not None and newest is not None and refitted is not None:
        # A trained or Matryoshka adapter packs less energy than it could on purpose.
        fell = at_build is None or now < at_build - 0.03
        if (fell and refitted > now + 0.05) or (refitted > 2 * now and refitted > now + 0.25):
            findings.append("The adapter no longer suits the rows; call store.refit().")
        elif newest < 0.8 * now:
            findings.append(
                "The newest rows are unlike the rest; check that the same model embedded them, "
                "and call store.refit() once they are many."
            )
    if 4 * catalog.live < 3 * catalog.size:
        findings.append("Over a quarter of the rows are removed; call store.compact() and save.")
    exact_width, plans = None, {}
    if queries is not None:
        store = _Frozen(view)
        if candidates is None:
            candidates = search(queries, store, max(_MINED_DEPTH, k)).ids
        exact_width = float(np.mean(_widths(store, queries, candidates, k, None)))
        plans = {
            name: _judge(plan, store, queries, candidates, k) for name, plan in view.plans.items()
        }
        findings += [
            f"plans[{name!r}] misses its target; call {plan.kind}.fit on recent queries."
            for name, plan in plans.items()
            if not plan.ok
        ]
    return Drift(
        rows=catalog.live,
        removed_rows=catalog.size - catalog.live,
        leading_width=leading_width(view.encoder.width),
        share_at_build=at_build,
        share_now=now,
        share_of_newest=newest,
        share_after_refit=refitted,
        queries=0 if queries is None else len(queries),
        exact_mean_width=exact_width,
        plans=plans,
        findings=findings,
    )


def sample_of(view: Snapshot, rows: Array, size: int) -> Array:
    """At most `size` of these rows, in a seeded random order."""
    chosen = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    return view.columns["rows"].take(rows[chosen])


def _shares(view: Snapshot) -> tuple[float | None, ...]:
    live = view.catalog.live_rows
    sample = sample_of(view, live, _SAMPLE_ROWS)
    if np.count_nonzero(sample.any(axis=1)) < _FEWEST_ROWS:
        return None, None, None
    # Judged on rows that it has not seen, since a fit flatters its own sample.
    seen, unseen = np.array_split(sample, 2)
    refit = Adapter.fit(seen, reflections=leading_width(view.encoder.width))
    newest = sample_of(view, live[-len(live) // 10 :], _SAMPLE_ROWS)
    return packed_share(sample), packed_share(newest), packed_share(refit.transform(unseen))


def _widths(store: _Frozen, queries: Any, candidates: Any, k: int, plan: Plan | None) -> Array:
    return np.asarray(explain(queries, store, candidates, k, plan=plan, missing="skip").mean_width)


def _judge(plan: Plan, store: _Frozen, queries: Any, candidates: Any, k: int) -> PlanDrift:
    k = plan.k if isinstance(plan, Cascade) else k

    def hits(chosen: Plan | None) -> Any:
        if isinstance(plan, Cascade) and plan.whole_store:
            return search(queries, store, k, plan=chosen).ids
        return rerank(queries, store, candidates, k, plan=chosen, missing="skip").ids

    recalls, widths = recall(hits(plan), hits(None)), _widths(store, queries, candidates, k, plan)
    target, ok = None, True
    if isinstance(plan, Cascade):
        target, ok = plan.recall, recalls.mean() + _noise(recalls) >= plan.recall
    elif isinstance(plan, Router):
        target = plan.mean_width
        ok = abs(widths.mean() - target) <= _WIDTH_TOLERANCE * target + _noise(widths)
    kind = type(plan).__name__
    return PlanDrift(kind, float(recalls.mean()), float(widths.mean()), target, bool(ok))


def _noise(values: Array) -> float:
    return _STANDARD_ERRORS * float(values.std()) / math.sqrt(len(values))
