"""Grows a data set to any number of rows without repeating one."""

from pathlib import Path

import numpy as np

from adawidth_fast.formats import read_npz

ROWS_AT_ONCE = 50_000


def grown(docs: np.ndarray, rows: int) -> np.ndarray:
    """`rows` unit rows in a seeded order: the documents, and for the rest, each time one of them
    moved by 0.6 of the difference between two others. That keeps their spectrum."""
    rng = np.random.default_rng(0)
    docs, result = docs.astype(np.float32), np.empty((rows, docs.shape[1]), np.float32)
    places = rng.permutation(rows)
    result[places[: len(docs)]] = docs[:rows]
    for first in range(len(docs), rows, ROWS_AT_ONCE):
        part = places[first : first + ROWS_AT_ONCE]
        start, towards, away = docs[rng.integers(len(docs), size=(3, len(part)))]
        moved = start + 0.6 * (towards - away)
        result[part] = moved / np.linalg.norm(moved, axis=1, keepdims=True)
    return result


def load(path: Path, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A data set's grown documents, its training queries and its test queries, as float32."""
    data = read_npz(path)
    if data.train is None or data.test is None:
        raise SystemExit(f"{path} needs train_queries and test_queries; see make_data.py")
    train, test = (split.queries.astype(np.float32) for split in (data.train, data.test))
    return grown(data.docs, rows), train, test
