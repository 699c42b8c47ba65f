"""Reimplementations of Matryoshka-Adaptor and SMEC, from second-hand recipes.

Both see the batches, optimiser and early stopping of our own adapter, for twice its steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from adawidth_fast.adapter.training.descent import descend
from adawidth_fast.adapter.training.examples import Examples, TrainingBatch, prefix_scores, unit

Encoder = Callable[[Tensor, int], Tensor]  # (vectors, width) to vectors of that width

_NEIGHBOURS = 10
_HIDDEN = 512


def _rank_loss(scores: Tensor, batch: TrainingBatch, emphasis: float) -> Tensor:
    """(y_j - y_k) softplus(s_k - s_j) over better and worse documents, at an `emphasis` of 1.

    More emphasis weighs the term up and sharpens it, so that it attends to hard negatives.
    """
    grades, places = batch.grades.topk(2)
    margins = (grades[:, :, None] - batch.grades[:, None]).relu() * ~batch.repeated
    gaps = scores[:, None] - scores.gather(1, places)[:, :, None]
    return emphasis * (margins * softplus(min(emphasis, 20) * gaps)).sum() / margins.sum()


def _neighbours(similarities: Tensor, batch: TrainingBatch) -> Tensor:
    return similarities.masked_fill(batch.repeated, -1e9).topk(_NEIGHBOURS + 1).indices[:, 1:]


def matryoshka_adaptor(
    examples: Examples, metric: str, widths: Sequence[int], steps: int, rate: float, emphasis: float
) -> Encoder:
    """x + MLP(x), trained on the pair, top-k and reconstruction losses, then with the rank loss."""
    dim = examples.docs.shape[1]
    last = torch.nn.Linear(_HIDDEN, dim)
    torch.nn.init.normal_(last.weight, std=1e-4)
    torch.nn.init.zeros_(last.bias)
    layers = torch.nn.Sequential(torch.nn.Linear(dim, _HIDDEN), torch.nn.ReLU(), last)
    layers.to(examples.docs.device)

    def loss(batch: TrainingBatch, supervised: bool) -> Tensor:
        change = layers(batch.docs)
        docs = batch.docs + change
        teacher = batch.docs[batch.anchors] @ batch.docs.T
        near, total = _neighbours(teacher, batch), change.abs().mean()
        asking = docs[batch.anchors]
        if supervised:
            asking = torch.cat([asking, batch.queries + layers(batch.queries)])
        for scores in prefix_scores(asking, docs, widths, metric):
            gaps = (scores[: len(teacher)] - teacher).abs()
            total = total + gaps.mean() + gaps.gather(1, near).mean()
            if supervised:
                total = total + _rank_loss(scores[len(teacher) :], batch, emphasis)
        return total

    def validate() -> float:
        return examples.validate(
            lambda q, d: prefix_scores(q + layers(q), d + layers(d), widths, metric)
        )

    batches = examples.batches(0)
    rates = [(parameter, rate) for parameter in layers.parameters()]
    descend(rates, lambda batch: loss(batch, False), batches, validate, steps, False)
    descend(rates, lambda batch: loss(batch, True), batches, validate, steps, False)
    return lambda vectors, width: (vectors + layers(vectors))[:, :width]


class _Stage:
    """Keeps `width` learned coordinates, and adds a linear layer on them."""

    def __init__(self, inputs: Tensor, width: int) -> None:
        energy = inputs.square().mean(0)
        self.width = width
        self.logits = (8 * (energy / energy.mean()).clamp(min=1e-6).log()).requires_grad_()
        self.layer = inputs.new_zeros(len(energy), len(energy), requires_grad=True)

    def sampled(self, vectors: Tensor) -> Tensor:
        """Gumbel top-k, with the gradient passed straight through a softmax."""
        noisy = self.logits - torch.empty_like(self.logits).exponential_().clamp(min=1e-9).log()
        kept = noisy.topk(self.width).indices
        soft = (noisy / 8).softmax(0)[kept] * len(noisy)
        return self._apply(vectors.index_select(1, kept) * (1 + soft - soft.detach()), kept)

    def __call__(self, vectors: Tensor) -> Tensor:
        kept = self.logits.topk(self.width).indices
        return self._apply(vectors[:, kept], kept)

    def _apply(self, chosen: Tensor, kept: Tensor) -> Tensor:
        return chosen + chosen @ self.layer.index_select(0, kept).index_select(1, kept)


def smec(
    examples: Examples, metric: str, widths: Sequence[int], steps: int, rate: float, emphasis: float
) -> Encoder:
    """Narrows stage by stage, each trained and then frozen. Mined neighbours replace the queue."""
    stages: list[_Stage] = []

    @torch.no_grad()
    def encode(vectors: Tensor, width: int = 0) -> Tensor:
        for stage in stages:
            vectors = stage(vectors) if stage.width >= width else vectors
        return vectors

    def train_stage(stage: _Stage) -> None:
        def loss(batch: TrainingBatch) -> Tensor:
            count = len(batch.queries)
            wide = encode(torch.cat([batch.queries, batch.docs]))
            docs = unit(wide[count:]) if metric == "cosine" else wide[count:]
            teacher = docs[batch.anchors] @ docs.T
            narrow = stage.sampled(wide)
            asking = torch.cat([narrow[:count], narrow[count:][batch.anchors]])
            (scores,) = prefix_scores(asking, narrow[count:], [stage.width], metric)
            gaps = (scores[count:] - teacher).abs().gather(1, _neighbours(teacher, batch))
            return _rank_loss(scores[:count], batch, emphasis) + gaps.mean()

        def scorer(queries: Tensor, docs: Tensor) -> list[Tensor]:
            return prefix_scores(stage(encode(queries)), stage(encode(docs)), [stage.width], metric)

        rates = [(stage.layer, rate), (stage.logits, 100 * rate)]
        each = max(1, 2 * steps // len(widths))
        descend(rates, loss, batches, lambda: examples.validate(scorer), each, False)
        stages.append(stage)

    batches = examples.batches(0)
    for width in sorted(widths, reverse=True):
        train_stage(_Stage(encode(examples.docs), width))
    return encode
