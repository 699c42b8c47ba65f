"""Whether a store's adapter and plans still suit its rows and today's queries."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._util.arrays import Array, Ids
from ..adapter import Adapter
from ..api import explain, rerank, search
from ..contract import Plan, Prepared, Queries
from ..evaluation import recall
from ..plans import Cascade, Router
from ..storage.encoding import leading_width, packed_share
from ..storage.snapshot import Snapshot

_SAMPLE_ROWS = 8192
_FEWEST_ROWS = 200
_MINED_DEPTH = 500
_EXPLAINED_SEARCHES = 4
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
    as_exact: float  # the share of the queries that the plan could not vouch for
    reason: str  # why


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


def measure_drift(view: Snapshot, queries: Queries | None, candidates: Ids | None, k: int) -> Drift:
    catalog, at_build = view.catalog, view.encoding.packed_share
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
    if not view.encoding.is_current:
        findings.append("The store is in an earlier format, and slower; run `adawidth upgrade`.")
    exact_width, plans, count = None, {}, 0
    if queries is not None:
        asked = queries if isinstance(queries, Prepared) else view.prepare(queries, 0)
        if asked.values.ndim != 2 or not (count := len(asked)):
            raise ValueError(
                "queries is empty or one vector; pass a few hundred recent ones, or None"
            )
        mined = _mined(view, asked, max(_MINED_DEPTH, k)) if candidates is None else candidates
        exact_width = float(explain(asked, view, mined, k, missing="skip").mean_width.mean())
        plans = {
            name: _judge(plan, view, asked, candidates, mined, k)
            for name, plan in view.plans.items()
        }
    for name, plan in view.plans.items():
        judged = plans.get(name)
        if doubt := _doubt(plan, view, k) or (judged and judged.as_exact > 0.5 and judged.reason):
            findings.append(f"plans[{name!r}] runs as Exact: {doubt}.")
        elif judged and not judged.ok:
            remedy = f"call {judged.kind}.fit on recent queries"
            findings.append(f"plans[{name!r}] misses its target; {remedy}.")
    return Drift(
        rows=catalog.live,
        removed_rows=catalog.size - catalog.live,
        leading_width=leading_width(view.encoding.width),
        share_at_build=at_build,
        share_now=now,
        share_of_newest=newest,
        share_after_refit=refitted,
        queries=count,
        exact_mean_width=exact_width,
        plans=plans,
        findings=findings,
    )


def _shares(view: Snapshot) -> tuple[float | None, ...]:
    live = view.catalog.live_rows
    sample = view.sample(live, _SAMPLE_ROWS)
    if np.count_nonzero(sample.any(axis=1)) < _FEWEST_ROWS:
        return None, None, None
    # Judged on rows that it has not seen, since a fit flatters its own sample.
    seen, unseen = np.array_split(sample, 2)
    refit = Adapter.fit(seen, reflections=leading_width(view.encoding.width))
    newest = view.sample(live[-len(live) // 10 :], _SAMPLE_ROWS)
    return packed_share(sample), packed_share(newest), packed_share(refit.transform(unseen))


def _mined(view: Snapshot, queries: Prepared, depth: int) -> Array:
    return search(queries, view, depth).ids


def _doubt(plan: Plan, view: Snapshot, k: int) -> str:
    """Why a fitted plan runs as `Exact` whatever the queries, if it does."""
    searching = isinstance(plan, Cascade) and plan.whole_store
    program = plan.program(view.traits, plan.k if isinstance(plan, Cascade) else k, searching)
    program = program.for_depth(view.catalog.live) if searching else program
    return program.reason if program.is_exact else ""


def _judge(
    plan: Plan, view: Snapshot, queries: Prepared, given: Ids | None, mined: Ids, k: int
) -> PlanDrift:
    searching, candidates = isinstance(plan, Cascade) and plan.whole_store, mined
    if isinstance(plan, Cascade):
        k = plan.k
        if given is None and plan.evidence and not searching:  # as deep as it was fitted for
            candidates = _mined(view, queries, 2 * plan.evidence.fewest)

    def hits(chosen: Plan | None) -> Array:
        if searching:
            return search(queries, view, k, plan=chosen).ids
        return rerank(queries, view, candidates, k, plan=chosen, missing="skip").ids

    recalls = recall(hits(plan), hits(None))
    if searching:  # which reads every row, so a few queries must do
        cost = explain(queries[:_EXPLAINED_SEARCHES], view, None, k, plan=plan)
    else:
        cost = explain(queries, view, candidates, k, plan=plan, missing="skip")
    widths, as_exact = np.asarray(cost.mean_width), float(np.asarray(cost.as_exact).mean())
    target, ok = None, True
    if isinstance(plan, Cascade):
        target, ok = plan.recall, recalls.mean() + _noise(recalls) >= plan.recall
    elif isinstance(plan, Router):
        target = plan.mean_width
        ok = abs(widths.mean() - target) <= _WIDTH_TOLERANCE * target + _noise(widths)
    means = float(recalls.mean()), float(widths.mean())
    return PlanDrift(type(plan).__name__, *means, target, bool(ok), as_exact, cost.reason)


def _noise(values: Array) -> float:
    return _STANDARD_ERRORS * float(values.std()) / math.sqrt(len(values))
