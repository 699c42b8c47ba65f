"""Trains the reflections from their closed-form start, and returns the better of the two."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..._util.arrays import Array, Floats
from ..closed_form import principal_directions, reflections_onto
from ..rotation import Rotation
from .descent import descend
from .examples import Examples, prefix_scores
from .loss import Loss
from .reflections import first_columns
from .sample import TrainingSample
from .settings import Settings

_PULL_TO_START = 0.01
_SHARPNESS_RATE = 0.02


def checked_device(device: str | torch.device) -> torch.device:
    try:
        probe = torch.ones(1, device=device)
        probe.item()
        return probe.device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={device!r} is not available ({str(error).splitlines()[0]}); "
            "pass 'cpu', or 'cuda' with a CUDA build of torch"
        ) from error


@torch.inference_mode(False)
@torch.enable_grad()
def train(sample: TrainingSample, start: Rotation, settings: Settings) -> Rotation:
    widths, metric, device = settings.widths, settings.metric, settings.device
    # Adam does best in the start's own coordinates. Folding the result back into one product takes
    # a reflection for each trained coordinate, so with fewer, the start's own vectors are trained.
    foldable = start.reflections >= widths[-1]
    basis = start.matrix if foldable else np.eye(start.dim, dtype=np.float32)
    origin = np.eye(widths[-1], start.dim, dtype=np.float32) if foldable else start.vectors
    examples = Examples(
        sample._replace(docs=sample.docs @ basis, queries=sample.queries @ basis), device, metric
    )
    first = torch.tensor(origin, device=device)
    change = torch.zeros_like(first, requires_grad=True)
    free = torch.ones_like(first).triu(1) * first.diagonal()[:, None]  # zero vectors stay zero

    def projection() -> Tensor:
        return first_columns(first + change * free, widths[-1])

    def quality(columns: Tensor) -> float:
        return examples.validate(
            lambda q, d: prefix_scores(q @ columns, d @ columns, widths, metric)
        )

    batches = examples.batches(settings.seed)
    loss = Loss(widths, metric, settings.weights, next(batches), projection().detach())
    descend(
        [(change, settings.learning_rate), (loss.sharpness, _SHARPNESS_RATE)],
        lambda batch: loss(projection(), batch) + _PULL_TO_START * change.square().sum(),
        batches,
        lambda: quality(projection()),
        settings.steps,
        settings.progress,
    )
    if not change.any():
        return start
    vectors = (first + change * free).detach().cpu()
    if foldable:
        rotation = basis @ first_columns(vectors, start.dim).numpy()
        trained = Rotation(
            reflections_onto(_ordered(rotation, sample.docs, widths, start.reflections))
        )
    else:
        trained = Rotation(vectors.numpy())
    # The rounded form that will serve is the one to compare. A tie goes to the start.
    return max(
        (start, trained),
        key=lambda adapter: quality(
            torch.tensor(basis.T @ adapter.matrix[:, : widths[-1]], device=device)
        ),
    )


def _ordered(rotation: Array, docs: Floats, widths: Sequence[int], count: int) -> Array:
    """The first `count` columns, with each band between two widths turned to its principal axes.

    No score at a trained width changes, and pruning and the widths in between gain.
    """
    bands = []
    for low, high in pairwise([0, *widths, len(rotation)]):
        if wanted := min(high, count) - low:
            band = rotation[:, low:high]
            bands.append(band @ principal_directions(docs @ band, wanted))
    return np.hstack(bands)
