"""Our adapters and plans, run through the public API."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import adawidth_fast as aw
from adawidth_fast.adapter.training.settings import LEARNING_RATE, LossWeights, default_widths

from .protocol import Budget, Run, Task

RATES = (LEARNING_RATE, LEARNING_RATE / 2, LEARNING_RATE * 2)
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "no labels": {"qrels": None},
    **{f"{count} reflections": {"reflections": count} for count in (8, 16, 32, 64, 128)},
    **{f"no {term}": {"loss_weights": {term: 0}} for term in LossWeights._fields},
}
ROUTES = {  # a ladder, and the mean widths asked of it
    (32, 64, 128): (40, 48, 52, 56),
    (48, 96, 192): (52, 56),
    (64, 128, 256): (80, 96, 128),
}
RECALLS = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99)
GATES = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
NARROW = 256  # a trained prefix this wide ranks as well as full width, and is cheaper to finish


def train(task: Task, metric: str, budget: Budget, **options: Any) -> aw.Adapter:
    options = {"qrels": task.train.qrels, "steps": budget.steps, "device": budget.device, **options}
    if "reflections" in options:
        options["reflections"] = min(options["reflections"], task.docs.shape[1])
    return aw.Adapter.train(task.docs, task.train.vectors, metric=metric, progress=False, **options)


def tune(task: Task, metric: str, budget: Budget) -> aw.Adapter:
    """The adapter whose learning rate validates best."""

    def quality(adapter: aw.Adapter) -> float:
        store, asked = build(task, adapter, metric), task.validation
        plans = map(aw.Prefix, default_widths(adapter.dim))
        results = [aw.rerank(asked.vectors, store, asked.candidates, plan=plan) for plan in plans]
        return float(np.mean([asked.ndcg(result.ids) for result in results]))

    rates = RATES[: budget.trials]
    return max((train(task, metric, budget, learning_rate=rate) for rate in rates), key=quality)


def build(task: Task, adapter: aw.Adapter, metric: Any, width: int | None = None) -> aw.Store:
    """Without the sketch, so that every method's bytes are those of fp16 rows."""
    return aw.Store.build(task.docs, adapter=adapter, metric=metric, width=width, sketch=False)


def measure(task: Task, method: str, variant: str, store: aw.Store, plan: aw.Plan) -> Run:
    validated, tested = (
        split.ndcg(aw.rerank(split.vectors, store, split.candidates, plan=plan).ids)
        for split in (task.validation, task.test)
    )
    cost = aw.explain(task.test.vectors, store, task.test.candidates, plan=plan)
    width = float(cost.mean_width.mean(dtype=np.float64))
    touched = float(cost.bytes_read.mean() / task.test.candidates.shape[1])
    return Run(method, variant, store.metric, width, touched, validated.mean(), tested.tolist())


def prefixes(
    task: Task, method: str, variant: str, store: aw.Store, widths: Sequence[int]
) -> Iterator[Run]:
    for width in widths:
        if width < store.width:  # at the store's own width, Prefix is Exact, which prunes
            yield measure(task, method, variant, store, aw.Prefix(width))


def routed(task: Task, method: str, store: aw.Store) -> Iterator[Run]:
    asked = task.validation
    for rungs, means in ROUTES.items():
        ladder = sorted({min(rung, store.width) for rung in rungs})
        for mean in (mean for mean in means if mean < ladder[-1]):
            plan = aw.Router.fit(
                store, asked.vectors, asked.candidates, asked.qrels, mean, widths=ladder
            )
            yield measure(task, method, f"from {ladder[0]} to a mean of {mean}", store, plan)


def cascades(task: Task, name: str, store: aw.Store) -> Iterator[Run]:
    asked, gates = task.validation, [gate for gate in GATES if gate < store.width]
    for recall in RECALLS:
        if len(asked.vectors) * (1 - recall) >= 1:
            plan = aw.Cascade.fit(store, asked.vectors, asked.candidates, 10, recall, widths=gates)
            yield measure(task, "cascade", f"{name} at recall {recall}", store, plan)


def run_ours(task: Task, metric: str, trained: aw.Adapter) -> Iterator[Run]:
    dim = trained.dim
    store = build(task, aw.Adapter.identity(dim), metric)
    full = measure(task, "full", "", store, aw.Exact())
    yield full._replace(width=dim, bytes=2 * dim)  # Exact gives a full pass's result for less
    yield from prefixes(task, "truncation", "", store, task.widths)
    yield from routed(task, "router", store)

    store = build(task, aw.Adapter.fit(task.docs), metric)
    yield from prefixes(task, "closed-form", "", store, task.widths)
    yield measure(task, "exact", "closed form", store, aw.Exact())
    yield from cascades(task, "closed form", store)

    store = build(task, trained, metric)
    yield from prefixes(task, "adapter", "", store, task.widths)
    yield from routed(task, "adapter+router", store)
    narrow = min(NARROW, dim)
    yield from cascades(task, f"adapter cut to {narrow}", build(task, trained, metric, narrow))
