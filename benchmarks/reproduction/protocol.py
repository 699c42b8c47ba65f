"""The paper's protocol: the splits, the shared shortlists and what is recorded of each run."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from adawidth_fast._util.arrays import Array, Floats
from adawidth_fast._util.qrels import ndcg
from adawidth_fast.adapter.training.examples import nearest
from adawidth_fast.formats import Dataset, Split, read_beir, read_npz

METRICS = ("cosine", "ip")
WIDTHS = (32, 64, 96, 128, 256)
MINING_WIDTH = 64
SHORTLIST = 500
LINE_BYTES = 64
LINE_VALUES = 32  # of fp16


class Queries(NamedTuple):
    vectors: Floats
    qrels: dict[int, dict[int, int]]
    candidates: Any  # None for the training split

    def ndcg(self, ids: Array) -> Array:
        return ndcg(ids, self.qrels)


class Task(NamedTuple):
    """Methods learn from `train`, are tuned on `validation`, and meet `test` last."""

    docs: Floats
    train: Queries
    validation: Queries
    test: Queries

    @property
    def widths(self) -> list[int]:
        return [width for width in WIDTHS if width <= self.docs.shape[1]]


class Budget(NamedTuple):
    """What each learned method may spend."""

    trials: int
    steps: int
    device: str


class Run(NamedTuple):
    method: str
    variant: str
    metric: str
    width: float  # the realised mean
    bytes: float  # touched for each candidate, with rows in fp16
    validation_ndcg: float
    per_query: list[float]  # NDCG@10 of each test query

    @property
    def ndcg(self) -> float:
        return float(np.mean(self.per_query))


def read_dataset(path: Path, model: str | None) -> Dataset:
    if not path.is_dir():
        return read_npz(path)
    if model is None:
        raise ValueError(f"{path} is a folder of text; pass --model to embed it")
    return read_beir(path, model)


def _judged(split: Split | None) -> list[tuple[Array, dict[int, int], Any]]:
    if split is None or split.qrels is None:
        return []
    return [
        (split.queries[row], grades, split.ids[row] if split.ids else None)
        for row, grades in sorted(split.qrels.items())
        if max(grades.values()) > 0
    ]


def make_task(data: Dataset, most_train: int, most_test: int) -> Task:
    """Take each split's first judged queries. Without a training split, half the test's serve."""
    rng = np.random.default_rng(0)
    docs, train, test = np.array(data.docs, np.float32), _judged(data.train), _judged(data.test)
    if not train:
        mixed = [test[i] for i in rng.permutation(len(test))]
        train, test = mixed[::2], mixed[1::2]
    train, test = train[:most_train], test[:most_test]
    if len(train) < 100 or not test or len(docs) < 100 or docs.shape[1] <= MINING_WIDTH:
        raise ValueError(
            f"the data has {len(train)} judged training queries, {len(test)} test queries and "
            f"docs of shape {docs.shape}; pass at least 100, 1 and (100, {MINING_WIDTH + 1})"
        )
    train = [train[i] for i in rng.permutation(len(train))]
    held = max(50, len(train) // 5)
    row_of = {name: row for row, name in enumerate(data.doc_ids or [])}

    def queries(judged: list[Any], mined: bool = True) -> Queries:
        vectors, grades, names = zip(*judged, strict=True)
        matrix = np.array(vectors, np.float32)
        own_rows = [row_of.get(name, -1) for name in names]
        candidates = shortlists(matrix, docs, own_rows) if mined else None
        return Queries(matrix, dict(enumerate(grades)), candidates)

    return Task(docs, queries(train[held:], mined=False), queries(train[:held]), queries(test))


def shortlists(queries: Floats, docs: Floats, own_rows: list[int]) -> Array:
    """The best by the raw prefix, less a document with the query's own id, as BEIR drops it."""
    heads = (torch.from_numpy(part[:, :MINING_WIDTH].copy()) for part in (queries, docs))
    found = nearest(*heads, SHORTLIST + 1).numpy()
    own_last = np.argsort(found == np.array(own_rows)[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, own_last[:, :-1], axis=1)


def prefix_bytes(width: int) -> int:
    return -(-width // LINE_VALUES) * LINE_BYTES


def mask_bytes(masks: Array) -> float:
    """The mean bytes of the cache lines in which a mask keeps any coordinate."""
    lines = np.logical_or.reduceat(masks, np.arange(0, masks.shape[1], LINE_VALUES), axis=1)
    return float(lines.sum(1).mean() * LINE_BYTES)
