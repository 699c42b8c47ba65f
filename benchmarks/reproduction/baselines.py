"""Tunes each baseline on the validation queries, and runs its best setting on the test queries."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

import adawidth_fast as aw
from adawidth_fast._util.arrays import Array
from adawidth_fast.adapter.training.examples import Examples
from adawidth_fast.adapter.training.sample import draw_sample
from adawidth_fast.adapter.training.settings import default_widths

from . import compressors, masks
from .protocol import Budget, Queries, Run, Task, mask_bytes, prefix_bytes

Ranker = Callable[[Queries, int], tuple[Array, float]]  # top ten ids, and bytes for a candidate

_COMPRESSOR_TRIALS: list[dict[str, float]] = [
    {"rate": 1e-3, "emphasis": 1},  # the recipes' own
    {"rate": 1e-3, "emphasis": 20},
    {"rate": 3e-4, "emphasis": 5},
]
TRIALS: dict[str, list[dict[str, float]]] = {
    "matryoshka-adaptor": _COMPRESSOR_TRIALS,
    "smec": _COMPRESSOR_TRIALS,
    "learning-to-select": [
        {"rate": 1e-3, "tau": 0.05},
        {"rate": 1e-2, "tau": 0.01},
        {"rate": 1e-4, "tau": 0.05},
    ],
    "dime": [{"feedback": 1}, {"feedback": 2}, {"feedback": 5}],
    "dime-magnitude": [{}],
}
_COMPRESSORS = {"matryoshka-adaptor": compressors.matryoshka_adaptor, "smec": compressors.smec}


def _compressed(task: Task, encode: compressors.Encoder, metric: Any, device: str) -> Ranker:
    @torch.no_grad()
    def encoded(vectors: Array, width: int) -> Array:
        chunks = torch.split(torch.from_numpy(vectors), 2**16)
        return torch.cat([encode(chunk.to(device), width).cpu() for chunk in chunks]).numpy()

    def rank(queries: Queries, width: int) -> tuple[Array, float]:
        asked, docs = encoded(queries.vectors, width), encoded(task.docs, width)
        return aw.rerank(asked, docs, queries.candidates, metric=metric).ids, prefix_bytes(width)

    return rank


def _masked(task: Task, importance: masks.Importance, metric: str, reads_all: bool) -> Ranker:
    def rank(queries: Queries, width: int) -> tuple[Array, float]:
        kept = masks.keep_best(importance(queries), width)
        touched = prefix_bytes(task.docs.shape[1]) if reads_all else mask_bytes(kept)
        return masks.rank_masked(queries, task.docs, kept, metric), touched

    return rank


def run_baseline(task: Task, method: str, metric: str, budget: Budget) -> list[Run]:
    widths = default_widths(task.docs.shape[1])

    @cache
    def examples() -> Examples:
        sample = draw_sample(task.docs, task.train.vectors, task.train.qrels, metric, 0)
        return Examples(sample, budget.device)

    def fit(trial: dict[str, Any]) -> Ranker:
        torch.manual_seed(0)
        if method == "dime":
            return _masked(task, masks.dime(task.docs, **trial), metric, reads_all=True)
        if method == "dime-magnitude":
            return _masked(task, lambda queries: abs(queries.vectors), metric, reads_all=False)
        if method == "learning-to-select":
            importance = masks.learning_to_select(examples(), metric, widths, budget.steps, **trial)
            return _masked(task, importance, metric, reads_all=False)
        encode = _COMPRESSORS[method](examples(), metric, widths, budget.steps, **trial)
        return _compressed(task, encode, metric, budget.device)

    tried = []
    for trial in TRIALS[method][: budget.trials]:
        rank = fit(trial)
        quality = [task.validation.ndcg(rank(task.validation, w)[0]).mean() for w in widths]
        tried.append((quality, trial, rank))
    quality, trial, rank = max(tried, key=lambda attempt: np.mean(attempt[0]))
    variant = " ".join(
        ["reimplementation", *(f"{name}={value:g}" for name, value in trial.items())]
    )
    runs = []
    for width, validated in zip(widths, quality, strict=True):
        ids, touched = rank(task.test, width)
        per_query = task.test.ndcg(ids).tolist()
        runs.append(Run(method, variant, metric, width, touched, float(validated), per_query))
    return runs
