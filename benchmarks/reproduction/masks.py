"""Reimplementations of DIME and Learning-to-Select, which keep each query's best coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

import adawidth_fast as aw
from adawidth_fast._util.arrays import Array, Floats
from adawidth_fast.adapter.training.descent import descend
from adawidth_fast.adapter.training.examples import CUTOFF, Examples, nearest

from .protocol import Queries

Importance = Callable[[Queries], Floats]  # of each coordinate, for each query


def keep_best(importance: Floats, width: int) -> Array:
    masks = np.zeros(importance.shape, bool)
    np.put_along_axis(masks, np.argsort(-importance, axis=1)[:, :width], True, axis=1)
    return masks


def rank_masked(queries: Queries, docs: Floats, masks: Array, metric: str) -> Array:
    """Each query's top ten over its own coordinates. Under cosine, their norm divides."""
    scores = aw.score(queries.vectors * masks, docs, queries.candidates)
    if metric == "cosine":
        scores /= np.sqrt(aw.score(masks, np.square(docs), queries.candidates) + 1e-30)
    best = np.argsort(-scores, axis=1)[:, :CUTOFF]
    return np.take_along_axis(queries.candidates, best, axis=1)


def dime(docs: Floats, feedback: int) -> Importance:
    """The query times the mean of its best documents, which a full-width pass must first find."""

    def importance(queries: Queries) -> Floats:
        best = aw.rerank(queries.vectors, docs, queries.candidates, feedback).ids
        return queries.vectors * docs[best].mean(1)

    return importance


def learning_to_select(
    examples: Examples, metric: str, widths: Sequence[int], steps: int, rate: float, tau: float
) -> Importance:
    """A linear layer that predicts softmax(q * (positives - negatives) / tau) from the query."""
    docs, queries, device = examples.docs, examples.queries, examples.docs.device

    def mean_of(rows: Tensor, weights: Tensor) -> Tensor:
        shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-9)
        return embedding_bag(rows, docs, per_sample_weights=shares, mode="sum")

    pool = nearest(queries, docs, 1000)
    drawn = pool.gather(1, torch.randint(pool.shape[1], (len(pool), 64), device=device))
    positives = examples.relevant.masked_fill(examples.grades == 0, -1)
    negative = (drawn[:, :, None] != positives[:, None]).all(2).float()
    contrast = mean_of(examples.relevant, 2**examples.grades - 1) - mean_of(drawn, negative)
    targets = (queries * contrast / tau).softmax(1)
    layer = torch.nn.Linear(docs.shape[1], docs.shape[1], device=device)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)

    def batches() -> Iterator[Tensor]:
        while True:
            yield torch.randint(examples.held_out, len(queries), (256,), device=device)

    def scorer(asked: Tensor, among: Tensor) -> Iterator[Tensor]:
        ranks = layer(asked).argsort(dim=1, descending=True).argsort(dim=1)
        for masks in ((ranks < width).float() for width in widths):
            norms = (masks @ among.square().T + 1e-30).sqrt() if metric == "cosine" else 1
            yield (asked * masks) @ among.T / norms

    descend(
        [(parameter, rate) for parameter in layer.parameters()],
        lambda rows: cross_entropy(layer(queries[rows]), targets[rows]),
        batches(),
        lambda: examples.validate(lambda q, d: list(scorer(q, d))),
        2 * steps,
        False,
    )
    return lambda asked: layer(torch.tensor(asked.vectors, device=device)).detach().cpu().numpy()
