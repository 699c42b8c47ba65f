"""The paper's three terms, summed over the trained widths.

Each term is a cross-entropy between a target and the softmax of the prefix scores, so their
targets add up and one softmax serves all three.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .examples import CUTOFF, TrainingBatch, full_scores, prefix_scores
from .settings import LossWeights

_IGNORED = -1e9
_SYNTHETIC_CONTRAST = 2.0


def _spread(scores: Tensor) -> Tensor:
    return scores.std(1, correction=0).mean().clamp(min=1e-5)


class Loss:
    """Scores a projection, the first columns of the rotation, on a batch.

    Rows of scores come in three groups: queries, synthetic queries and anchors. `sharpness` is
    trained with the projection, and holds a log inverse temperature for each width and group.
    """

    def __init__(
        self,
        widths: Sequence[int],
        metric: str,
        weights: LossWeights,
        first: TrainingBatch,
        start: Tensor,
    ) -> None:
        self.widths, self.metric, self.weights = widths, metric, weights
        # Encoders differ tenfold in the spread of their scores, so temperatures start from it.
        self._temperature = _spread(full_scores(first.queries, first.docs, metric))
        scored = prefix_scores(first.queries @ start, first.docs @ start, widths, metric)
        spreads = torch.stack([_spread(scores) for scores in scored])
        self.sharpness = (-spreads.log())[:, None].repeat(1, 3).requires_grad_()

    def __call__(self, projection: Tensor, batch: TrainingBatch) -> Tensor:
        groups = batch.queries, batch.synthetic, batch.docs[batch.anchors]
        asking = torch.cat(groups)
        targets, bias = self._targets(asking, batch)
        scored = prefix_scores(
            asking @ projection, batch.docs @ projection, self.widths, self.metric
        )
        total = projection.new_zeros(())
        for scores, scales in zip(scored, self.sharpness.exp(), strict=True):
            scale = torch.cat([s.expand(len(g), 1) for s, g in zip(scales, groups, strict=True)])
            log_shares = torch.addcmul(bias, scores, scale).log_softmax(1)
            total = total - torch.dot(targets.flatten(), log_shares.flatten())
        return total

    def _targets(self, asking: Tensor, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        """The weighted sum of the terms' targets, and the log of each candidate's weight."""
        weights, real, anchored = self.weights, len(batch.queries), len(batch.anchors)
        teacher = full_scores(asking, batch.docs, self.metric) / self._temperature
        teacher.masked_fill_(batch.repeated, _IGNORED)
        cutoff = teacher.topk(CUTOFF).values[:, -1:]
        bias = (weights.contestable / (1 + (teacher - cutoff).square())).log1p()
        bias.masked_fill_(batch.repeated, _IGNORED)
        itself = batch.anchors[:, None] == torch.arange(len(batch.docs), device=asking.device)
        bias[-anchored:].masked_fill_(itself, _IGNORED)

        matched = torch.split((teacher + bias).softmax(1), [real, anchored, anchored])
        positives = batch.grades / batch.grades.sum(1, keepdim=True)
        for_real = weights.scores * matched[0] + weights.contrastive * positives
        for_synthetic = (
            weights.scores * matched[1] + weights.contrastive * _SYNTHETIC_CONTRAST * itself
        )
        targets = [
            for_real / real,
            for_synthetic * (weights.synthetic / anchored),
            matched[2] * (weights.geometry / anchored),
        ]
        return torch.cat(targets), bias
