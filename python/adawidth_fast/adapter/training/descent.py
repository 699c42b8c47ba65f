"""Gradient descent with early stopping."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from tqdm.auto import tqdm

_CHECKS = 8
_PATIENCE = 4
_WARM_UP = 0.05

T = TypeVar("T")


def descend(
    rates: Sequence[tuple[Tensor, float]],
    loss: Callable[[T], Tensor],
    batches: Iterator[T],
    validate: Callable[[], float],
    steps: int,
    progress: bool | None,
) -> None:
    """Run Adam on each (parameter, learning rate), and leave them as they validated best.

    What is validated and kept is a running average of the steps, which is far less noisy than
    any one of them.
    """
    parameters = [parameter for parameter, _ in rates]
    optimiser = torch.optim.Adam([{"params": [p], "lr": rate} for p, rate in rates], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), 1 - step / steps)
    )
    interval = math.ceil(steps / _CHECKS)
    average, kept = ([p.detach().clone() for p in parameters] for _ in range(2))
    best, stale = validate(), 0
    hidden = None if progress is None else not progress
    with tqdm(range(1, steps + 1), "training", disable=hidden, unit="step") as bar:
        for step in bar:
            optimiser.zero_grad()
            torch.autograd.backward(loss(next(batches)))
            optimiser.step()
            schedule.step()
            for mean, parameter in zip(average, parameters, strict=True):
                mean.lerp_(parameter.detach(), min(1, 2 / interval))
            if step % interval and step < steps:
                continue
            latest = _replace(parameters, average)
            quality = validate()
            _replace(parameters, latest)
            bar.set_postfix(ndcg=f"{quality:.4f}")
            if quality > best:
                best, kept, stale = quality, [mean.clone() for mean in average], 0
            elif (stale := stale + 1) == _PATIENCE:
                break
    _replace(parameters, kept)


def _replace(parameters: Sequence[Tensor], values: Sequence[Tensor]) -> list[Tensor]:
    """Set the parameters, and return what they were."""
    before = [parameter.detach().clone() for parameter in parameters]
    for parameter, value in zip(parameters, values, strict=True):
        parameter.detach().copy_(value)
    return before
