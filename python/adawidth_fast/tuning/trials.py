"""The plans worth trying on a store, their measurement, and the rule that picks one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..api import explain, rerank
from ..evaluation import evaluate, recall, to_run
from ..plans import Cascade, Exact, Plan, Prefix, Router
from ..store import Store
from ..timing import Timing, time_calls
from .splits import QuerySample, labels_counted

_PREFIXES = (32, 64, 128, 256)
_RECALLS = (0.99, 0.95, 0.9)
_ROUNDS = 7
_WORTHWHILE = 1.1  # exact answers are given up only for at least this speed-up


@dataclass(frozen=True)
class Trial:
    """One plan on held-out queries. Costs are means for one query."""

    adapter: str
    name: str
    plan: Plan = field(repr=False)
    recall: float  # of `Exact()`'s top k
    recall_error: float  # its standard error, as if one more query had lost everything
    ndcg: float | None  # None without labels
    mean_width: float
    bytes_read: float
    time: Timing  # seconds on one thread, the query's rotation included

    def meets(self, target: float) -> bool:
        """A cascade calibrated to the target has a guarantee, which stands unless the held-out
        queries contradict it. Any other plan must prove itself on them."""
        if isinstance(self.plan, Exact):
            return True
        if isinstance(self.plan, Cascade) and self.plan.recall >= target:
            return self.recall + 2 * self.recall_error >= target
        return self.recall - 2 * self.recall_error >= target


def fit_plans(
    store: Store, sample: QuerySample, k: int, target: float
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
    contenders: Mapping[str, tuple[Store, Mapping[str, Plan]]], sample: QuerySample, k: int
) -> list[Trial]:
    """Run every plan of every {adapter's name: (store, plans)} on one thread."""
    queries, candidates, qrels = sample
    setups = [
        (adapter, name, store, plan)
        for adapter, (store, plans) in contenders.items()
        for name, plan in plans.items()
    ]
    calls = {
        f"{adapter} {name}": partial(rerank, queries, store, candidates, k, plan=plan, threads=1)
        for adapter, name, store, plan in setups
    }
    times = time_calls(calls, _ROUNDS)
    exact = {
        adapter: rerank(queries, store, candidates, k).ids
        for adapter, (store, _) in contenders.items()
    }
    trials = []
    for adapter, name, store, plan in setups:
        result = rerank(queries, store, candidates, k, plan=plan)
        cost = explain(queries, store, candidates, k, plan=plan)
        recalls = recall(result.ids, exact[adapter])
        trials.append(
            Trial(
                adapter=adapter,
                name=name,
                plan=plan,
                recall=float(recalls.mean()),
                recall_error=float(np.append(recalls, 0).std() / np.sqrt(len(recalls))),
                ndcg=evaluate(to_run(result), qrels, min(k, 10)).ndcg if qrels else None,
                mean_width=float(cost.mean_width.mean()),
                bytes_read=float(cost.bytes_read.mean()),
                time=times[f"{adapter} {name}"].per(len(recalls)),
            )
        )
    return trials


def recommend(trials: Sequence[Trial], target: float) -> Trial:
    """The fastest trial that meets the target, with a head start for exact ones.

    Times that overlap are noise, so among those the bytes read decide.
    """

    def handicap(trial: Trial) -> float:
        return 1 if isinstance(trial.plan, Exact) else _WORTHWHILE

    able = [trial for trial in trials if trial.meets(target)]
    able.sort(key=lambda trial: trial.time.median * handicap(trial))
    slowest = able[0].time.high * handicap(able[0])
    as_fast = [trial for trial in able if trial.time.low * handicap(trial) <= slowest]
    return min(as_fast, key=lambda trial: trial.bytes_read * handicap(trial))
