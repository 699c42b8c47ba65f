"""Sample queries with their shortlists and labels, and their split into three parts."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array, Rows, as_integer_ids
from .._util.qrels import Grades, Qrels

MIN_QUERIES = 20
MIN_TRAINING = 100
_MOST_HELD_OUT = 2000
_MOST_CALIBRATING = 3000


class QuerySample(NamedTuple):
    queries: Array
    candidates: Array
    qrels: dict[int, Grades] | None


class QuerySplit(NamedTuple):
    """Rows of the queries. A plan's promise holds only if its queries did not train the adapter."""

    training: Rows
    plans: Rows
    held_out: Rows


def split_queries(
    count: int, recall: float, held_out: Sequence[int] | None, train: bool, seed: int
) -> QuerySplit:
    order = np.random.default_rng(seed).permutation(count)
    if held_out is None:
        test = order[: min(count // 4, _MOST_HELD_OUT)]
    else:
        test = np.unique(as_integer_ids(held_out, "held_out"))
        if not len(test) or test[0] < 0 or test[-1] >= count:
            raise ValueError(f"held_out must list rows of queries, from 0 to {count - 1}")
    rest = order[~np.isin(order, test)]
    if count < MIN_QUERIES or not len(rest):
        raise ValueError(
            f"there are {count} queries, {len(test)} of them held out; pass at least "
            f"{MIN_QUERIES} (thousands are best), and hold out only a part"
        )
    # A cascade needs 1 / (1 - recall) queries, and gets tighter with a few times that.
    wanted = math.ceil(3 / (1 - recall)) if recall < 1 else 0
    size = max(wanted, min(len(rest) // 3, _MOST_CALIBRATING))
    if not train or len(rest) - size < MIN_TRAINING:
        return QuerySplit(rest[:0], rest[: max(wanted, _MOST_CALIBRATING)], test)
    return QuerySplit(rest[size:], rest[:size], test)


def qrels_of(qrels: Qrels | None, rows: Rows) -> dict[int, Grades] | None:
    """The labels of these queries, renumbered from 0; None if they have none."""
    if qrels is None:
        return None
    return {at: qrels[row] for at, row in enumerate(rows.tolist()) if row in qrels} or None


@contextmanager
def labels_counted() -> Iterator[None]:
    """Queries without a positive are reported once for the whole sample, not for each part."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no positive grade")
        yield
