"""The plans worth trying on a store, and their measurement."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..api import explain, rerank
from ..evaluation import evaluate, recall, to_run
from ..plans import Cascade, Exact, Plan, Prefix, Router
from ..store import Store
from ..timing import time_calls
from .report import Trial
from .sample import Sample, labels_counted

_PREFIXES = (32, 64, 128, 256)
_RECALLS = (0.99, 0.95, 0.9)
_ROUNDS = 7


def fit_plans(
    store: Store, sample: Sample, k: int, target: float
) -> tuple[dict[str, Plan], list[str]]:
    """Plans by name, and why any was left out."""
    queries, candidates, qrels = store.prepare(sample.queries), sample.candidates, sample.qrels
    fitters: dict[str, Callable[[], Plan]] = {"exact": Exact}
    for level in sorted({target, *_RECALLS} - {1}, reverse=True):
        fitters[f"cascade-{level}"] = partial(Cascade.fit, store, queries, candidates, k, level)
    if store.width >= 128:
        fitters["router-96"] = partial(Router.fit, store, queries, candidates, qrels, 96)
    for width in _PREFIXES[::-1]:
        if width < store.width:
            fitters[f"prefix-{width}"] = partial(Prefix, width)

    plans, notes = {}, []
    for name, fit in fitters.items():
        try:
            with labels_counted():
                plans[name] = fit()
        except (ValueError, ModuleNotFoundError) as error:  # too few queries, or no scikit-learn
            notes.append(f"{name} is left out: {error}")
    return plans, notes


def measure(
    contenders: Mapping[str, tuple[Store, Mapping[str, Plan]]], sample: Sample, k: int
) -> list[Trial]:
    """Run every plan of every {adapter's name: (store, plans)} on one thread."""
    setups: dict[tuple[str, str], dict[str, Any]] = {
        (adapter, name): {"docs": store, "plan": plan, "candidates": sample.candidates, "k": k}
        for adapter, (store, plans) in contenders.items()
        for name, plan in plans.items()
    }
    times = time_calls(
        {
            repr(key): partial(rerank, sample.queries, **setup, threads=1)
            for key, setup in setups.items()
        },
        _ROUNDS,
    )
    exact = {
        adapter: rerank(sample.queries, store, sample.candidates, k).ids
        for adapter, (store, _) in contenders.items()
    }
    trials = []
    for (adapter, name), setup in setups.items():
        result, cost = rerank(sample.queries, **setup), explain(sample.queries, **setup)
        recalls = recall(result.ids, exact[adapter])
        judged = sample.qrels and evaluate(to_run(result), sample.qrels, min(k, 10))
        trials.append(
            Trial(
                adapter=adapter,
                name=name,
                plan=setup["plan"],
                recall=float(recalls.mean()),
                recall_error=float(np.append(recalls, 0).std() / np.sqrt(len(recalls))),
                ndcg=judged.ndcg if judged else None,
                mean_width=float(cost.mean_width.mean()),
                bytes_read=float(cost.bytes_read.mean()),
                time=times[repr((adapter, name))].per(len(recalls)),
            )
        )
    return trials
