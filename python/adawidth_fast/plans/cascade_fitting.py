"""Calibrates a Cascade: chooses its gates by their cost, and their factor by its risk."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats, Ids, Rows
from .._util.checks import checked_widths
from .._util.shortlists import padded_sample
from ..contract import HostBackend, HostQueries, Program, Scope, Stage, exact_program, on_host
from ..sketch import SCOUT
from ..sketch.bands import BAND_CODES

GROWTH = 0.2  # how much larger than its sample a store or a shortlist may be

# The sums of two rows can each be off by a whole bound, so 2 is safe for rows of like norm.
_LARGEST_FACTOR = 4.0
_ALIKE = 2e-3  # vectors this near, for their length, are one vector rounded twice
_HITS_THAT_HIDE_A_COPY = 10  # among so many, one that cannot be lost hardly sways the recall
_COSTED_QUERIES = 128
_VALUES_AT_ONCE = 2**23

# Costs, in the time that one scattered cache line takes.
_LINE = 64
_GATE_COST = 40
_SCANNED_LINE_COST = 0.15
_SCAN_HIT_COST = 3

Source = Literal["sketch", "prefix"]


class Evidence(NamedTuple):
    """What a Cascade was fitted on."""

    sketch: str | None  # its fingerprint
    rows: int
    rows_written: int
    fewest: int  # candidates, or documents to search, that the sample vouches for
    most: int


class Gates(NamedTuple):
    stops: tuple[int, ...] = ()
    factors: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Trial:
    """Sample queries and their shortlists, which hold each row once and are padded with -1."""

    queries: HostQueries
    rows: Rows
    best: Rows  # the exact top k
    weights: Floats  # how many of a call's candidates each column stands for


def calibrate(
    host: HostBackend,
    sample: HostQueries,
    candidates: Ids | None,
    k: int,
    recall: float,
    widths: Sequence[int] | None,
    skip: bool,
) -> tuple[Gates, Gates, Evidence | None]:
    """The gates on prefixes, those on planes, and what they were fitted on."""
    traits, sketch = host.traits, host.traits.sketch
    width = traits.space.width
    ladder = _default_widths(width, sketch is not None)
    ladder = ladder if widths is None else checked_widths(widths, width)
    on_planes = sketch is not None and widths is None
    if candidates is None:
        rows, depths = None, np.full(len(sample.vectors), traits.rows)
    else:
        given = host.shortlists(padded_sample(on_host(candidates)), sample.vectors, skip)
        host.check_shortlists(sample, given, skip)
        rows = _distinct(np.where(host.catalog.is_live(given), given, -1))
        depths = (rows >= 0).sum(1)
    trivial = _finds_itself(host, sample, rows, k) if k < _HITS_THAT_HIDE_A_COPY else False
    chosen = _telling_queries(sample.vectors, depths, trivial, k, recall)
    if chosen is None:
        return Gates(), Gates(), None
    sample, depth = sample._replace(vectors=sample.vectors[chosen]), int(depths[chosen].min())

    fit = _Fit(host, k, recall, searching=rows is None)
    if rows is None:
        firsts = fit.scanned_planes() if on_planes else ladder[:1]
        trials = [fit.search_trial(sample, "sketch" if on_planes else "prefix", firsts)]
        fewest = math.ceil(depth * (1 - GROWTH))
    else:
        # Shorter lists have other rows near the cutoff, so they are tried too.
        fewest = max(depth // 2, k + 1)
        trials = [
            fit.trial(sample, lists) for lists in (rows[chosen], _thinned(rows[chosen], fewest))
        ]
    prefix = fit.gates(trials, "prefix", ladder, pick=widths is None)
    planes = Gates()
    if sketch is not None and on_planes:
        planes = fit.gates(trials, "sketch", range(1, len(sketch.planes) + 1), pick=True)
    if rows is None and on_planes:
        planes = fit.confirmed(trials[0], "sketch", planes)
    elif rows is None:
        prefix = fit.confirmed(trials[0], "prefix", prefix)
    fingerprint, most = sketch.fingerprint if sketch else None, int(depth * (1 + GROWTH))
    return prefix, planes, Evidence(fingerprint, traits.rows, traits.rows_written, fewest, most)


def _default_widths(width: int, sketch: bool) -> tuple[int, ...]:
    if sketch and 2 * width >= 3 * BAND_CODES:  # where a GPU's bands end
        ladder = {BAND_CODES * bands for bands in (1, 2, 3, 5, 9, 17, width // BAND_CODES)}
        return tuple(sorted(stop for stop in ladder if stop <= width))
    ladder = {64, 128, 256, 512, 1024, 2048} if width > 192 else {32, 64, 128}
    return tuple(sorted(stop for stop in ladder if 3 * stop <= 2 * width))


def _finds_itself(host: HostBackend, sample: HostQueries, rows: Rows | None, k: int) -> Array:
    """Which queries have a hit that scores as their own copy would."""
    exact, metric = exact_program(host.traits), host.traits.space.metric
    if rows is None:
        scores, _ = host.search_rows(sample, exact, k, Scope())
    else:
        scores, _ = host.rerank_rows(sample, exact, rows, k, True)
    squares = np.square(sample.vectors, dtype=np.float64).sum(1, keepdims=True)
    own = {"ip": squares, "cosine": 1.0, "l2": 0.0}[metric]
    slack = _ALIKE**2 * squares if metric == "l2" else _ALIKE / 10 * own
    found: Array = (abs(scores - own) <= slack).any(axis=1)
    return found


def _unrepeated(queries: Array, depths: Rows) -> Rows:
    """Of each group of queries that are alike, the one with the deepest list."""
    queries = queries.astype(np.float64)
    order = np.argsort(queries @ np.random.default_rng(0).standard_normal(queries.shape[1]))
    steps = np.linalg.norm(np.diff(queries[order], axis=0, prepend=np.inf), axis=1)
    groups = np.cumsum(steps > _ALIKE * np.linalg.norm(queries[order], axis=1))
    deepest_first = np.argsort(-depths[order], kind="stable")
    firsts = np.unique(groups[deepest_first], return_index=True)[1]
    return np.sort(order[deepest_first[firsts]])


def _telling_queries(
    queries: Array, depths: Rows, trivial: Array | bool, k: int, recall: float
) -> Rows | None:
    """The queries to calibrate on; None if too few of them could show a loss.

    A `trivial`, repeated or zero query cannot, nor can a list of k. Shallow lists say little of
    deep ones.
    """
    needed = max(1, math.ceil(1 / (1 - recall) - 1 - 1e-9))
    if (count := np.count_nonzero(depths)) < needed:
        raise ValueError(
            f"recall={recall} needs at least {needed} queries with candidates, but there are "
            f"{count}; pass more (ten times as many make a faster plan), or lower the recall"
        )
    usable = _unrepeated(queries, depths)
    usable = usable[((depths > k) & queries.any(axis=1) & np.logical_not(trivial))[usable]]
    if len(usable) < needed:
        return None
    least = np.sort(depths[usable])[-max(needed, len(usable) // 4)]
    chosen: Rows = usable[depths[usable] >= least * (1 - GROWTH / 4)]
    return chosen


def _distinct(rows: Rows) -> Rows:
    """Each list's rows once, in one order, with no more padding than the longest list leaves."""
    rows = np.sort(rows, axis=1)
    rows = np.sort(np.where(np.diff(rows, axis=1, prepend=-1) > 0, rows, -1), axis=1)
    return rows[:, (rows >= 0).any(axis=0)]


def _thinned(rows: Rows, depth: int) -> Rows:
    order = np.argsort(np.random.default_rng(0).random(rows.shape) + (rows < 0), axis=1)
    return np.take_along_axis(rows, order[:, :depth], 1)


@dataclass(frozen=True)
class _Fit:
    host: HostBackend
    k: int
    recall: float
    searching: bool

    def program(self, source: Source, stops: Sequence[int], factor: float = 0) -> Program:
        exact = exact_program(self.host.traits)
        gates = [Stage(source, stop, "margin", factor) for stop in stops]
        return Program((*gates, exact.stages[-1]), otherwise=exact)

    def scanned_planes(self) -> list[int]:
        """Where a search's first gate may stop: early, or where `Exact` does if rows are noisy."""
        return sorted({SCOUT + 1, SCOUT + 2, exact_program(self.host.traits).stages[0].stop})

    def trial(self, queries: HostQueries, rows: Rows) -> _Trial:
        _, best = self.host.rerank_rows(
            queries, exact_program(self.host.traits), rows, self.k, True
        )
        return _Trial(queries, rows, best, np.ones(rows.shape[1], np.float32))

    def search_trial(self, queries: HostQueries, source: Source, firsts: Sequence[int]) -> _Trial:
        """Lists that stand for the store: the rows that set its thresholds, and random ones."""
        host, deep = self.host, 4 * self.k + 60
        _, best = host.search_rows(queries, exact_program(host.traits), deep, Scope())
        by_sums = [
            host.search_rows(queries, self.program(source, [stop]), deep, Scope(), True)[1]
            for stop in firsts
        ]
        leaders, live = _distinct(np.hstack([best, *by_sums])), host.catalog.live_rows
        random = np.random.default_rng(0).choice(live, min(len(live), 1000), replace=False)
        others = np.array([np.where(np.isin(random, own), -1, random) for own in leaders])
        weights = np.repeat([1, len(live) / len(random)], [leaders.shape[1], len(random)])
        return _Trial(queries, np.hstack([leaders, others]), best[:, : self.k], weights)

    def needs(self, trial: _Trial, source: Source, stops: Sequence[int]) -> tuple[Floats, Floats]:
        """The least factor that takes a row through each gate: of every query's top k, and of all
        the candidates of the first few queries. Both are (gates, queries, rows).

        A threshold is taken over all the candidates, so it is no lower than a call would have it.
        """
        program, hits, everyone = self.program(source, stops), [], []
        step = max(1, _VALUES_AT_ONCE // (len(stops) * trial.rows.shape[1]))
        for first in range(0, len(trial.rows), step):
            part = slice(first, first + step)
            queries = trial.queries._replace(vectors=trial.queries.vectors[part])
            if first >= _COSTED_QUERIES:  # random rows serve only to count the survivors
                rows = trial.rows[part][:, trial.weights == 1]
            else:
                rows = trial.rows[part]
            sums, bounds = self.host.estimate_rows(queries, program, rows)
            threshold = np.partition(sums, -self.k, axis=2)[:, :, -self.k, None]
            if first < _COSTED_QUERIES:
                everyone.append(_needed(threshold, sums, bounds)[:, : _COSTED_QUERIES - first])
            hits.append(
                _needed(threshold, *self.host.estimate_rows(queries, program, trial.best[part]))
            )
        return np.concatenate(hits, axis=1), np.concatenate(everyone, axis=1)

    def is_safe(self, losses: Array) -> bool:
        """Conformal risk control, given each query's share of lost hits.

        Count one more query, which loses everything. If the mean loss is still within the target,
        so is the expected loss on a new query like these. That is an average over samples; a
        standard error more makes it hold for most single samples too.
        """
        risk = (losses.sum() + 1) / (len(losses) + 1) + losses.std() / math.sqrt(len(losses))
        return bool(risk <= 1 - self.recall + 1e-12)

    def least_safe_factor(self, needs: Sequence[Floats]) -> float:
        """`needs` has what each hit of each trial needs to pass every gate."""
        low, high = 0.0, 2 * _LARGEST_FACTOR
        for _ in range(16):
            middle = (low + high) / 2
            safe = all(self.is_safe((need >= middle).mean(axis=1)) for need in needs)
            low, high = (low, middle) if safe else (middle, high)
        return high

    def gates(
        self, trials: Sequence[_Trial], source: Source, stops: Sequence[int], pick: bool
    ) -> Gates:
        """Safe gates at all of `stops`, or if `pick`, at the cheapest run of them."""
        if not stops:
            return Gates()
        measured = [self.needs(trial, source, stops) for trial in trials]
        runs = [range(len(stops))]
        if pick:
            firsts = list(range(8 if source == "sketch" else 1))
            if self.searching and source == "sketch":  # those that the trial was made for
                firsts = [stops.index(stop) for stop in self.scanned_planes()]
            runs = [range(first, last + 1) for first in firsts for last in range(first, len(stops))]
        options = []
        for run in runs:
            factor = self.least_safe_factor([hits[run].max(axis=0) for hits, _ in measured])
            passing = np.logical_and.accumulate(measured[0][1][run] <= factor)
            survivors = (passing @ trials[0].weights).mean(axis=1)
            chosen = tuple(stops[gate] for gate in run)
            # A query that overfills its pool is searched again, exactly.
            overfills = self.searching and survivors[0] > _core.pool_limit(self.k) / 2
            if factor <= _LARGEST_FACTOR and not (pick and overfills):
                cost = self.cost(source, chosen, trials[0], survivors)
                options.append((cost, Gates(chosen, (factor,) * len(run))))
        return min(options)[1] if options else Gates()

    def cost(self, source: Source, stops: Sequence[int], trial: _Trial, survivors: Array) -> float:
        traits = self.host.traits
        if traits.sketch is not None and source == "sketch":
            chain = np.cumsum([0] + [plane.bytes for plane in traits.sketch.planes[SCOUT + 1 :]])
            lines = np.diff([0, *(chain[stop - 1] for stop in stops)]) / _LINE
            lines[0] = lines[0] or 0.9  # the scout is half a line, so more of it is in the cache
        else:
            lines = np.diff([0, *stops]) * (1 if traits.sketch else 2) / _LINE
        depth = ((trial.rows >= 0) @ trial.weights).mean()
        first = depth * lines[0]
        if self.searching:
            first = first * _SCANNED_LINE_COST + survivors[0] * _SCAN_HIT_COST
        row = 2 * traits.space.width / _LINE + (1000 if traits.rows_on_disk else 1)
        return float(first + survivors @ [*lines[1:], row] + _GATE_COST * len(stops))

    def confirmed(self, trial: _Trial, source: Source, gates: Gates) -> Gates:
        """Real searches have the last word, since a trial holds only part of the store."""
        factor = max(gates.factors, default=math.inf)
        while factor <= _LARGEST_FACTOR:
            program = self.program(source, gates.stops, factor)
            _, found = self.host.search_rows(trial.queries, program, self.k, Scope())
            lost = [
                np.isin(best, rows, invert=True).mean()
                for best, rows in zip(trial.best, found, strict=True)
            ]
            if self.is_safe(np.array(lost)):
                return Gates(gates.stops, (factor,) * len(gates.stops))
            factor = 1.1 * factor + 0.005
        return Gates()


def _needed(threshold: Floats, sums: Floats, bounds: Floats) -> Floats:
    with np.errstate(over="ignore"):
        needed: Floats = (threshold - sums) / np.maximum(bounds, np.float32(1e-37))
    return needed
