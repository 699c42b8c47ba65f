"""Reads the table's vectors: a sample to fit on, and the exact answers to the tuning queries."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._util.arrays import Array, Floats
from ..adapter import Adapter
from ..adapter.closed_form import norms, unit
from .plan import Options
from .session import Session
from .table import Table

_MOST_QUERIES = 1000
_FEWEST_REAL_QUERIES = 100
_MADE_UP_QUERIES = 500
_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)


@dataclass(frozen=True)
class Survey:
    rows: int
    centre: Floats  # the mean under l2, whose distances it leaves alone; otherwise zero
    sample: Floats  # less the centre, and of unit length under cosine
    queries: Floats
    real: bool  # whether all the queries are the user's
    floors: Array  # a result that scores at least this is among its query's true top k
    expected: int  # results for each query: k, unless the table has fewer rows

    @property
    def scale(self) -> float:
        """The length of the longest vector sampled."""
        return float(norms(self.sample).max(initial=0)) or 1.0

    def miss_rate(self, recall: float) -> float:
        """The share of true neighbours that tuning may lose, leaving a margin for other queries."""
        return (1 - recall) / (1.5 if self.real else 3)


def survey(session: Session, table: Table, k: int, given: Floats | None) -> Survey:
    rows = session.value(f"SELECT count(*) FROM {table.names.table} WHERE {table.names.usable}")
    wanted = min(20_000, max(4096, 2**24 // table.dim))
    empty = np.empty((0, table.dim), np.float32)
    sample = np.concatenate([empty, *_read(session, table, min(1, wanted / max(rows, 1)))])
    is_l2, centre = table.metric == "l2", np.zeros(table.dim, np.float32)
    if is_l2 and len(sample):
        centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        sample -= centre

    rng = np.random.default_rng(0)
    queries = empty if given is None else rng.permutation(np.atleast_2d(given))[:_MOST_QUERIES]
    real = len(queries) >= _FEWEST_REAL_QUERIES
    if not real and len(sample):
        # A row is too easy a query, as it sits in the graph beside its neighbours. Real queries
        # fall between rows, and so does the sum of two.
        first, second = rng.integers(len(sample), size=(2, _MADE_UP_QUERIES))
        made_up = unit(unit(sample[first]) + unit(sample[second]))
        made_up *= norms(sample[first])[:, None] if is_l2 else 1
        queries = np.concatenate([queries, centre + made_up])
    if table.type == "halfvec":
        queries = queries.clip(-65504, 65504).astype(np.float16).astype(np.float32)

    scored = unit(queries) if table.metric == "cosine" else queries - centre
    best = np.empty((len(queries), 0), np.float32)
    for batch in _read(session, table, 1):
        best = np.hstack([best, _scores(table, scored, batch - centre)])
        if best.shape[1] > k:
            best = np.partition(best, -k, axis=1)[:, -k:]
    # Judging by score, with room for rounding, makes tied rows count alike.
    floors = best.min(axis=1, initial=np.inf) - 1e-5 * abs(best).max(axis=1, initial=0)
    return Survey(rows, centre, sample, queries, real, floors, best.shape[1])


def choose_rotation(
    table: Table, found: Survey, options: Options, adapter: Adapter | None
) -> tuple[Adapter, int]:
    """An adapter, and the narrowest prefix that needs a shortlist of about 2 k on the sample."""
    widths = [width for width in _WIDTHS if width <= 0.75 * table.dim] or [table.dim]
    widths = [options.width] if options.width else widths
    if not adapter and len(found.sample):
        adapter = Adapter.fit(found.sample, reflections=widths[-1])
    adapter = adapter or Adapter.identity(table.dim)
    if len(widths) == 1 or len(found.sample) < 10 * found.expected or not found.expected:
        return adapter, min(widths, key=lambda width: abs(width - table.dim / 3))
    queries, k = found.queries[:300] - found.centre, found.expected
    queries = queries if table.metric == "l2" else unit(queries)
    neighbours = np.argpartition(_scores(table, queries, found.sample), -k, axis=1)[:, -k:]
    rows = adapter.transform(found.sample, widths[-1])
    queries = adapter.transform(queries, widths[-1])
    for tried in widths:
        prefixes = unit(rows[:, :tried]) if table.metric == "cosine" else rows[:, :tried]
        scores = _scores(table, queries[:, :tried], prefixes)
        ordered = zip(np.sort(-scores), np.take_along_axis(-scores, neighbours, 1), strict=True)
        ranks = [1 + np.searchsorted(row, true) for row, true in ordered]
        # The graph search gets the rest of the misses.
        if np.quantile(ranks, 1 - 0.75 * found.miss_rate(options.recall)) <= 2 * k:
            break
    return adapter, tried


def _scores(table: Table, queries: Array, rows: Array) -> Array:
    if table.metric != "l2":
        return np.asarray(queries @ rows.T)
    # In float64, as near rows' distances are small differences of large terms.
    products = queries.astype(np.float64) @ rows.T
    return np.asarray(2 * products - norms(rows) ** 2 - norms(queries)[:, None] ** 2)


def _read(session: Session, table: Table, share: float) -> Iterator[Floats]:
    """A repeatable share of the vectors, in batches, at unit length under cosine."""
    statement = f"""COPY (SELECT {table.names.column} FROM {table.names.table} TABLESAMPLE BERNOULLI
        ({100 * share}) REPEATABLE (0) WHERE {table.names.usable}) TO STDOUT (FORMAT BINARY)"""
    values = ">f2" if table.type == "halfvec" else ">f4"
    wire = np.dtype([("header", ">i2", (2,)), ("values", values, (table.dim,))])
    with session.conn.cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types(["bytea"])
        stream = copy.rows()
        while content := b"".join(row[0] for row in islice(stream, 2048)):
            batch = np.frombuffer(content, wire)["values"].astype(np.float32)
            yield unit(batch) if table.metric == "cosine" else batch
