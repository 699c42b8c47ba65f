"""Reads the table's vectors: a sample to fit on, and the exact answers to the tuning queries."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._util.arrays import Floats
from ..adapter import Adapter
from ..adapter.closed_form import norms, unit
from .plan import MAX_WIDTH
from .session import Session
from .table import Table

_MOST_QUERIES = 1000
_FEWEST_REAL_QUERIES = 100
_MADE_UP_QUERIES = 500
_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)


@dataclass(frozen=True)
class Survey:
    rows: int
    sample: Floats  # unit length under cosine
    queries: Floats
    real: bool  # whether all the queries are the user's
    floors: Floats  # a result that scores at least this is among its query's true top k
    expected: int  # results for each query: k, unless the table has fewer rows

    @property
    def scale(self) -> float:
        """The length of the longest vector sampled."""
        return float(norms(self.sample).max(initial=0)) or 1.0

    def miss_rate(self, recall: float) -> float:
        """The share of true neighbours that tuning may lose, leaving a margin for other queries."""
        return (1 - recall) / (1.5 if self.real else 3)


def survey(session: Session, table: Table, k: int, given: Floats | None) -> Survey:
    usable = table.usable(table.sql("{column}"))
    rows = session.value(table.sql("SELECT count(*) FROM {table} WHERE {usable}", usable=usable))
    wanted = min(20_000, max(4096, 2**24 // table.dim))
    empty = np.empty((0, table.dim), np.float32)
    sample = np.concatenate([empty, *_read(session, table, min(1, wanted / max(rows, 1)))])

    rng = np.random.default_rng(0)
    queries = empty if given is None else given[rng.permutation(len(given))[:_MOST_QUERIES]]
    real = len(queries) >= _FEWEST_REAL_QUERIES
    if not real and len(sample):
        # A row is too easy a query, as it sits in the graph beside its neighbours. Real queries
        # fall between rows, and so does the sum of two.
        first, second = rng.integers(len(sample), size=(2, _MADE_UP_QUERIES))
        queries = np.concatenate([queries, unit(unit(sample[first]) + unit(sample[second]))])
    if table.type == "halfvec":
        queries = queries.astype(np.float16).astype(np.float32)

    scored = unit(queries) if table.metric == "cosine" else queries
    best = np.empty((len(queries), 0), np.float32)
    for batch in _read(session, table, 1):
        best = np.hstack([best, scored @ batch.T])
        if best.shape[1] > k:
            best = np.partition(best, -k, axis=1)[:, -k:]
    # Judging by score, with room for rounding, makes tied rows count alike.
    floors = best.min(axis=1, initial=np.inf) - 1e-5 * abs(best).max(axis=1, initial=0)
    return Survey(rows, sample, queries, real, floors, best.shape[1])


def fit_adapter(table: Table, found: Survey, width: int | None) -> Adapter:
    if not len(found.sample):
        return Adapter.identity(table.dim)
    reflections = width or _widths(table.dim)[-1]
    return Adapter.fit(found.sample, reflections=reflections)


def choose_width(
    table: Table, found: Survey, adapter: Adapter, recall: float, width: int | None
) -> tuple[int, float]:
    """The narrowest prefix that needs a shortlist of about 2 k on the sample, and that multiple.

    A row of the shortlist costs two lookups, but a coordinate of the prefix very little.
    """
    widths = [width] if width else _widths(table.dim)
    if len(found.sample) < 10 * found.expected or not found.expected:
        return width or min(widths, key=lambda w: abs(w - table.dim / 3)), 1.0
    queries, k = unit(found.queries[:300]), found.expected
    neighbours = np.argpartition(queries @ found.sample.T, -k, axis=1)[:, -k:]
    rows = adapter.transform(found.sample, widths[-1])
    queries = adapter.transform(queries, widths[-1])
    for tried in widths:
        prefixes = unit(rows[:, :tried]) if table.metric == "cosine" else rows[:, :tried]
        scores = queries[:, :tried] @ prefixes.T
        ranks = [
            len(row) + 1 - np.searchsorted(np.sort(row), row[true], "right")
            for row, true in zip(scores, neighbours, strict=True)
        ]
        # The graph search gets the rest of the misses.
        multiple = float(np.quantile(ranks, 1 - 0.75 * found.miss_rate(recall))) / k
        if multiple <= 2:
            break
    return tried, multiple


def _widths(dim: int) -> list[int]:
    return [width for width in _WIDTHS if width <= min(0.75 * dim, MAX_WIDTH)] or [dim]


def _read(session: Session, table: Table, share: float) -> Iterator[Floats]:
    """A repeatable share of the vectors, in batches, at unit length under cosine."""
    statement = table.sql(
        """COPY (
            SELECT {column} FROM {table} TABLESAMPLE BERNOULLI ({percent}) REPEATABLE (0)
            WHERE {usable}
        ) TO STDOUT (FORMAT BINARY)""",
        percent=100 * share,
        usable=table.usable(table.sql("{column}")),
    )
    values = ">f2" if table.type == "halfvec" else ">f4"
    wire = np.dtype([("header", ">i2", (2,)), ("values", values, (table.dim,))])
    with session.conn.cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types(["bytea"])
        stream = copy.rows()
        while content := b"".join(row[0] for row in islice(stream, 2048)):
            batch = np.frombuffer(content, wire)["values"].astype(np.float32)
            yield unit(batch) if table.metric == "cosine" else batch
