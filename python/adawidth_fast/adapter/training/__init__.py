"""Training of the adapter. Torch is imported when `train_rotation` is called."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..._util.arrays import Vectors, check_query_dim
from ..._util.checks import (
    Metric,
    check_metric,
    checked_number,
    checked_widths,
    require,
    whole_number,
)
from ..._util.matrices import Documents, as_lazy_matrix
from ..._util.qrels import Qrels, positives
from ..rotation import DEFAULT_REFLECTIONS, Rotation
from .sample import draw_sample
from .settings import LEARNING_RATE, STEPS, Settings, checked_weights, default_widths

if TYPE_CHECKING:
    import torch

MIN_QUERIES = 10


def train_rotation(
    docs: Documents,
    queries: Vectors,
    qrels: Qrels | None = None,
    *,
    metric: Metric = "ip",
    reflections: int | None = None,
    widths: Sequence[int] | None = None,
    loss_weights: Mapping[str, float] | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    device: str | torch.device = "cpu",
    seed: int = 0,
    progress: bool | None = None,
) -> Rotation:
    """Train from the closed form, and return whichever of the two validates better.

    Args:
        docs: a matrix of documents; a large one is sampled.
        queries: typical queries. A tenth are held out to validate.
        qrels: {query row: {document row: grade}}. Without it, the full-width ranking teaches.
        metric: the one that will score the prefixes.
        reflections: 256 by default. Fewer rotate a query faster.
        widths: the prefixes to train, ascending; (32, 64, 128, 256) by default.
        loss_weights: any of contrastive, scores, geometry, contestable and synthetic; each 1.
        steps: at most this many; 600 by default.
        learning_rate: Adam's peak rate; 0.004 by default.
        device: where torch trains, such as "cuda".
        seed: decides the sample, the validation split and the batches.
        progress: show a bar. By default, on a terminal only.
    """
    require("torch", "train")
    from .trainer import checked_device, train

    check_metric(metric)
    docs = as_lazy_matrix(docs, "docs")
    queries = as_lazy_matrix(queries, "queries")[:]
    count, dim = docs.shape
    check_query_dim(queries, dim)
    if count < 2 or len(queries) < MIN_QUERIES:
        raise ValueError(
            f"training needs at least 2 docs and {MIN_QUERIES} queries, but there are {count} and "
            f"{len(queries)}; pass more (thousands are best), or use Adapter.fit(docs)"
        )
    rate = LEARNING_RATE if learning_rate is None else learning_rate
    settings = Settings(
        metric,
        default_widths(dim) if widths is None else checked_widths(widths, dim),
        checked_weights(loss_weights),
        STEPS if steps is None else whole_number("steps", steps, 1, 10**7),
        checked_number("learning_rate", rate, 1e-9, 1),
        checked_device(device),
        whole_number("seed", seed, 0, 2**63 - 1),
        progress,
    )
    if reflections is None:
        reflections = min(dim, max(DEFAULT_REFLECTIONS, settings.widths[-1]))

    def is_document(doc: object) -> bool:
        return isinstance(doc, numbers.Integral) and 0 <= int(doc) < count

    labels = {} if qrels is None else positives(qrels, len(queries), is_document)
    sample = draw_sample(docs, queries, labels, metric, settings.seed)
    start = Rotation.fit(sample.docs, metric=metric, reflections=reflections)
    return train(sample, start, settings) if start.reflections else start
