"""What can be tuned in training, checked before any work starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from ..._util.checks import Metric, checked_number

if TYPE_CHECKING:
    import torch

WIDTHS = (32, 64, 128, 256)
STEPS = 600
LEARNING_RATE = 4e-3


class LossWeights(NamedTuple):
    contrastive: float = 1.0
    scores: float = 1.0
    geometry: float = 1.0
    contestable: float = 1.0  # a candidate at the cutoff counts 1 + this many times
    synthetic: float = 1.0  # scales the first two terms on synthetic queries


class TrainingOptions(TypedDict, total=False):
    """The keywords of `Adapter.train`."""

    reflections: int | None
    widths: Sequence[int] | None
    loss_weights: Mapping[str, float] | None
    steps: int | None
    learning_rate: float | None
    device: str | torch.device
    seed: int
    progress: bool | None


class Settings(NamedTuple):
    metric: Metric
    widths: tuple[int, ...]
    weights: LossWeights
    steps: int
    learning_rate: float
    device: torch.device
    seed: int
    progress: bool | None


def default_widths(dim: int) -> tuple[int, ...]:
    return tuple(width for width in WIDTHS if width < dim) or (max(1, dim // 2),)


def checked_weights(weights: Mapping[str, float] | None) -> LossWeights:
    if weights is None:
        return LossWeights()
    if not isinstance(weights, Mapping) or not set(weights) <= set(LossWeights._fields):
        raise ValueError(
            f"loss_weights={weights!r} is not understood; "
            f"pass a dict with keys among {', '.join(LossWeights._fields)}"
        )
    checked = LossWeights(
        **{
            term: checked_number(f"loss_weights[{term!r}]", weight, 0, 1000)
            for term, weight in weights.items()
        }
    )
    if not (checked.contrastive or checked.scores or checked.geometry):
        raise ValueError(
            f"loss_weights={weights!r} leaves no loss; keep contrastive, scores or geometry above 0"
        )
    return checked
