"""Prefix sufficiency: the width that each query needs, and how it grows with the corpus."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._util.arrays import Array, Floats, Vectors
from ._util.checks import checked_number, require, whole_number
from ._util.qrels import Qrels, positives
from .api import rerank, search
from .contract import Prepared
from .store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_QUERIES = 1000
MAX_DOCS = 2**17
MIN_DOCS = 64
_HALVINGS = 4  # of the corpus, for the fit
_K_FACTORS = (1, 2, 4, 8)
_DOCS_AT_ONCE = 1024


class LogFit(NamedTuple):
    """A least-squares line in the natural logarithms of the corpus size and k."""

    intercept: float
    per_log_docs: float
    per_log_k: float
    r_squared: float

    def at(self, docs: ArrayLike, k: ArrayLike) -> Array:
        width: Array = self.per_log_docs * np.log(docs) + self.per_log_k * np.log(k)
        return self.intercept + width


@dataclass(frozen=True, eq=False)
class Sufficiency:
    """What `prefix_sufficiency` found.

    Attributes:
        needed: the width that each of `queries` needs, among `docs` documents at this `k`.
        queries: their rows.
        unserved: how many more queries were tried, but miss the top k even at full width.
        grid: rows of (documents, k, the width for `coverage` of the queries served there).
        fit: of the grid's widths, as in the AdaWidth paper.
        power_fit: of their logarithms, which is a power law.
    """

    needed: Array = field(repr=False)
    queries: Array = field(repr=False)
    unserved: int
    docs: int
    k: int
    coverage: float
    full_width: int
    grid: Array = field(repr=False)
    fit: LogFit
    power_fit: LogFit

    @property
    def r_squared(self) -> float:
        return self.fit.r_squared

    def predict(self, docs: int, k: int | None = None) -> int:
        """The width for `coverage` of the queries, were their answers among `docs` documents.

        It follows the power law from the largest corpus measured. Widths often grow faster than
        `fit` allows, so that would predict too few.
        """
        docs = whole_number("docs", docs, 1, 2**63 - 1)
        k = self.k if k is None else whole_number("k", k, 1, 2**63 - 1)
        measured = np.quantile(self.needed, self.coverage)
        growth = self.power_fit.at(docs, k) - self.power_fit.at(self.docs, self.k)
        return min(max(math.ceil(measured * math.exp(growth) - 1e-6), 1), self.full_width)

    def __str__(self) -> str:
        half, most, nearly_all = np.quantile(self.needed, [0.5, 0.9, 0.99], method="higher")
        missed = f" Another {self.unserved} miss it even at full width." if self.unserved else ""
        return (
            f"To keep their best document in the top {self.k} of {self.docs:,} documents, half of "
            f"{len(self.needed)} queries need no more than {half} of the {self.full_width} "
            f"coordinates, 90% no more than {most}, and 99% no more than {nearly_all}.{missed} "
            f"With ten times the documents, about {self.predict(10 * self.docs)} would do for "
            f"{self.coverage:.0%} of them."
        )

    def plot(self) -> Figure:
        """A matplotlib Figure of the distribution and the fit. Write it with `.savefig(path)`."""
        figure: Figure = require("matplotlib.figure", "tune").Figure((10, 4), layout="constrained")
        spread, growth = figure.subplots(1, 2)
        widths, counts = np.unique(self.needed, return_counts=True)
        spread.step(widths, counts.cumsum() / counts.sum(), where="post")
        spread.set_xscale("log", base=2)
        spread.xaxis.set_major_formatter("{x:g}")
        spread.set(xlabel="width", ylabel="share of queries for which it suffices", ylim=(0, 1.02))
        spread.set_title(f"{self.docs:,} documents, k = {self.k}")
        for k in np.unique(self.grid[:, 1]):
            docs, _, width = self.grid[self.grid[:, 1] == k].T
            (line,) = growth.plot(docs, self.fit.at(docs, k), label=f"k = {k:g}")
            growth.plot(docs, np.exp(self.power_fit.at(docs, k)), ":", color=line.get_color())
            growth.plot(docs, width, "o", color=line.get_color())
        growth.set(xscale="log", xlabel="documents", ylabel=f"width for {self.coverage:.0%}")
        growth.set_title(
            f"R² = {self.r_squared:.3f} in log N and log k; "
            f"{self.power_fit.r_squared:.3f} as a power law (dotted)",
            fontsize="medium",
        )
        growth.legend()
        return figure


def prefix_sufficiency(
    store: Store,
    queries: Vectors | Prepared,
    qrels: Qrels | None = None,
    k: int = 10,
    *,
    coverage: float = 0.9,
) -> Sufficiency:
    """Find the width from which each query's best document stays in the top k of the store.

    It leaves the top k exactly when k non-relevant documents overtake it. Counting those in nested
    random samples of the store gives the width's growth with the corpus.

    Args:
        store: its adapter and metric are those under test. At most 131,072 documents are drawn.
        queries: sample queries, of which at most 1,000 are drawn.
        qrels: {query row: {document id: grade}}. A query's best document is the relevant one that
            scores highest at full width; without qrels, simply the one that scores highest.
        k: the cutoff.
        coverage: the share of queries that the fitted width is to suffice for.
    """
    if not isinstance(store, Store):
        raise TypeError(f"store is a {type(store).__name__}; pass Store.build(docs), on the CPU")
    prepared = queries if isinstance(queries, Prepared) else store.prepare(queries)
    if prepared.values.ndim != 2:
        raise ValueError("queries is one vector; pass a matrix of sample queries")
    if len(store) < MIN_DOCS or not len(prepared):
        raise ValueError(
            f"prefix sufficiency needs {MIN_DOCS} documents and a query, but there are "
            f"{len(store)} and {len(prepared)}; pass more"
        )
    k = whole_number("k", k, 1, min(len(store), MAX_DOCS))
    coverage = checked_number("coverage", coverage, 0, 1)
    labels = None if qrels is None else positives(qrels, len(prepared), store.__contains__)
    rng = np.random.default_rng(0)
    asked = np.sort(rng.permutation(list(labels or range(len(prepared))))[:MAX_QUERIES])
    prepared = prepared[asked]
    shortlists = [list(labels[query]) for query in asked.tolist()] if labels else None
    found = (
        search(prepared, store, 1) if shortlists is None else rerank(prepared, store, shortlists, 1)
    )
    best = np.asarray(found.ids)[:, 0].tolist()

    drawn = rng.choice(len(store), min(len(store), MAX_DOCS), replace=False)
    sizes = len(drawn) >> np.arange(_HALVINGS, -1, -1)
    ladder = np.unique(np.geomspace(min(2, store.width), store.width, 64).round().astype(int))
    relevant = [store.rows(ids) for ids in shortlists or [[doc] for doc in best]]
    counts = _overtakers(store, np.asarray(prepared.values), best, relevant, drawn, sizes, ladder)
    served = counts[-1, -1] < k
    if not served.any():
        raise ValueError(
            f"no query has a relevant document in its top k={k} even at full width; "
            "check that qrels matches the queries' rows, or raise k"
        )
    # The worst count at a width or any wider one, since a query can succeed early by luck.
    worst = np.maximum.accumulate(counts[:, ::-1], axis=1)[:, ::-1]

    def needed(overtakers: Array, cutoff: int) -> Array:
        inside = overtakers[:, overtakers[-1] < cutoff] < cutoff
        widths: Array = ladder[inside.argmax(0)]
        return widths

    grid = np.array(
        [
            (size, k * factor, np.quantile(needed(overtakers, k * factor), coverage))
            for size, overtakers in zip(sizes, worst, strict=True)
            for factor in _K_FACTORS
        ]
    )
    return Sufficiency(
        needed(worst[-1], k),
        asked[served],
        int((~served).sum()),
        len(drawn),
        k,
        coverage,
        store.width,
        grid,
        _fit(grid, grid[:, 2]),
        _fit(grid, np.log(grid[:, 2])),
    )


def _overtakers(
    store: Store,
    queries: Floats,
    best: list[int] | list[str],
    relevant: list[Array],
    drawn: Array,
    sizes: Array,
    ladder: Array,
) -> Array:
    """(sizes, widths, queries): the non-relevant among drawn[:size] that beat the query's best."""

    metric: str = store.metric

    def scaling(rows: Array) -> tuple[Array, Array]:
        """(widths, rows) each. Rows rank by (inner product - offset) / divisor."""
        squares = np.square(rows).cumsum(1)[:, ladder - 1].T
        offsets = squares / 2 if metric == "l2" else np.zeros_like(squares)
        if metric != "cosine":
            return offsets, np.ones_like(squares)
        return offsets, np.sqrt(np.where(squares == 0, 1, squares))

    targets = store.vectors(best).astype(np.float32)
    offsets, divisors = scaling(targets)
    bars = ((queries * targets).cumsum(1)[:, ladder - 1].T - offsets) / divisors
    bars += 1e-5 * abs(bars)  # so that a copy of the best cannot overtake it by rounding
    owners = np.repeat(np.arange(len(queries)), list(map(len, relevant)))
    place_of = dict(zip(drawn.tolist(), range(len(drawn)), strict=True))
    places = np.array([place_of.get(row, -1) for row in np.concatenate(relevant).tolist()])
    ids = np.asarray(store.ids)[drawn]
    counts = np.zeros((len(sizes), len(ladder), len(queries)), np.int64)
    edges = np.union1d(np.arange(0, len(drawn), _DOCS_AT_ONCE), sizes)
    for start, stop in pairwise(edges):
        rows = store.vectors(ids[start:stop]).astype(np.float32)
        sums = np.zeros((len(queries), len(rows)), np.float32)
        inside = (start <= places) & (places < stop)
        sums[owners[inside], places[inside] - start] = -np.inf
        offsets, divisors = scaling(rows)
        for step, (low, high) in enumerate(pairwise([0, *ladder])):
            sums += queries[:, low:high] @ rows[:, low:high].T
            needed = bars[step, :, None] * divisors[step] + offsets[step]
            counts[sizes >= stop, step] += np.count_nonzero(sums > needed, 1)
    return counts


def _fit(grid: Array, values: Array) -> LogFit:
    terms = np.column_stack([np.ones(len(grid)), np.log(grid[:, :2])])
    weights = np.linalg.lstsq(terms, values, rcond=None)[0]
    explained = 1 - np.var(values - terms @ weights) / np.var(values) if np.ptp(values) else 1
    return LogFit._make([*weights.tolist(), float(explained)])
