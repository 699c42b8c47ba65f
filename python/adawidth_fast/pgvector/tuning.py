"""Finds each method's cheapest settings for a recall, and times the methods against each other."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .._util.arrays import Array
from . import search_function, statements
from .plan import MAX_EF_SEARCH, METHODS, SearchPlan
from .record import Record
from .session import Session, applied
from .survey import Survey

_DEEPEST = 8000  # rows of a first pass, besides 8 for each result
_TIMED_QUERIES = 200
_HANDICAP = 1.1  # each further pass must earn its upkeep
_TEST_MS = 1e-4  # for a row that a filter turns down


@dataclass(frozen=True)
class Tuner:
    session: Session
    record: Record
    survey: Survey
    recall: float
    standard_errors: float = 3  # by which the measured recall must clear the target

    def choose(self, methods: list[SearchPlan]) -> SearchPlan:
        """The fastest of these, tuned; under "auto", an exact scan is in the running too."""
        k, auto = self.record.options.k, self.record.options.passes == "auto"
        if not self.survey.expected:
            reason = "as asked, but untuned, since the table is empty; tune when it has rows"
            return replace(self._at_depth(methods[0], 10 * k), reason=reason)
        plans = [SearchPlan(k=k), *(plan for method in methods for plan in self.calibrate(method))]
        (scan_ms, scan), *timed = zip(self.milliseconds(plans), plans, strict=True)
        timed = sorted(timed + [(scan_ms, scan)] * auto, key=lambda t: -t[0])
        times = {METHODS[plan.passes]: round(ms, 3) for ms, plan in timed}  # the best comes last
        reason = "no other method was clearly faster" if auto else "as asked"
        for ms, plan in sorted(timed, key=lambda t: t[0] * _HANDICAP ** t[1].passes):
            plan = self.with_crossovers(self.measured(plan), ms, scan_ms) if plan.passes else plan
            if plan.recall >= self.recall:
                return replace(plan, milliseconds=times, reason=reason)
        reason = f"as asked, but recall={self.recall} could not be confirmed"
        warnings.warn(f"{reason}; try a larger width, or passes='auto'", stacklevel=2)
        return replace(self.measured(self._at_depth(methods[0], _DEEPEST + 8 * k)), reason=reason)

    def calibrate(self, plan: SearchPlan) -> list[SearchPlan]:
        """Cheap settings of `plan`'s method that reach the recall; none if it is out of reach."""
        failed, depth, deepest = plan.k - 1, 2 * plan.k, _DEEPEST + 8 * plan.k
        while (best := self._attempt(plan, depth)) is None:
            if depth == deepest:
                return []
            failed, depth = depth, min(2 * depth, deepest)
        while depth > 1.1 * failed + 1:
            middle = (failed + depth) // 2
            if found := self._attempt(plan, middle):
                best, depth = found, middle
            else:
                failed = middle
        # A better graph search leaves more misses to spend on a shorter shortlist.
        other = self._attempt(plan, depth * 5 // 4) if best.shortlist > 2 * plan.k else None
        return [best, other] if other else [best]

    def measured(self, plan: SearchPlan) -> SearchPlan:
        """`plan` with the recall that its search function gives from end to end."""
        with self.session.step(undo=True):
            call, fetch = self._trial_function(plan, 0), self.session.cursor.execute
            hits = 0
            for query, floor in zip(self.survey.queries, self.survey.floors, strict=True):
                hits += self._hits([row[1] for row in fetch(call, (query, plan.k))], floor).sum()
        return replace(plan, recall=float(hits) / self.survey.expected / len(self.survey.queries))

    def milliseconds(self, plans: Sequence[SearchPlan]) -> list[float]:
        """Each plan's time: the 20th percentile, taking turns, so that other load counts little."""
        times: list[list[float]] = [[] for _ in plans]
        with self.session.step(undo=True):
            calls = [self._trial_function(plan, number) for number, plan in enumerate(plans)]
            for turn, (number, call) in product(range(_TIMED_QUERIES), enumerate(calls)):
                # An exact scan of a large table is soon seen to lose.
                if turn < 3 or min(times[number]) < 4 * min(map(min, times)):
                    # Not the same query, whose rows the last plan has just brought into cache.
                    query = self.survey.queries[(turn + 97 * number) % len(self.survey.queries)]
                    start = time.perf_counter()
                    self.session.cursor.execute(call, (query, plans[number].k)).fetchall()
                    times[number].append(time.perf_counter() - start)
        return [1000 * float(np.percentile(seconds, 20)) for seconds in times]

    def with_crossovers(self, plan: SearchPlan, graph_ms: float, scan_ms: float) -> SearchPlan:
        """`plan` with the filters' sizes at which its index is as fast as an exact scan."""
        rows, shares = self.survey.rows, np.geomspace(1e-4, 1, 400)
        # The graph is searched again and again, until enough rows have passed the filter.
        rounds = 1.25 * plan.filtered_shortlist / shares / max(plan.shortlist, plan.ef_search)
        lead_ms = graph_ms * np.maximum(1, rounds) - shares * scan_ms
        few = int(rows * shares[lead_ms > 0].max(initial=0))
        fewer = int(rows * shares[lead_ms > rows * _TEST_MS].max(initial=0))
        return replace(plan, exact_rows=few, unindexed_exact_rows=fewer)

    def shortlist_scores(self, record: Record) -> str:
        """The full-width scores of the first pass's $2 rows, in its order, as one array."""
        first_pass = statements.first_pass(record, "$2")
        return f"SELECT ARRAY(SELECT {statements.last_score(record)} FROM {first_pass})"

    def _attempt(self, plan: SearchPlan, depth: int) -> SearchPlan | None:
        """The shortest shortlist that reaches the recall when the graph is searched this deep."""
        plan, found = self._at_depth(plan, depth), self.survey
        allowed = found.miss_rate(self.recall)
        longest = plan.k if plan.passes == 1 and depth <= MAX_EF_SEARCH else depth
        # Scoring rows is dear, so list few unless true neighbours still turn up late in the list.
        length = longest if depth > MAX_EF_SEARCH else min(longest, 6 * plan.k)
        hits = self._listed_hits(plan, length)
        late = hits[:, length // 2 :].sum() / (found.expected * len(hits))
        if length < longest and late > allowed / 4:
            hits = self._listed_hits(plan, longest)
        if len(hits) < len(found.queries):
            return None
        misses = 1 - hits.cumsum(axis=1, dtype=np.float32)[:, plan.k - 1 :] / found.expected
        # As if one more query had missed a neighbour, so that a clean run proves only so much.
        variance = misses.var(axis=0) + 1 / (found.expected**2 * len(misses))
        bound = misses.mean(axis=0) + self.standard_errors * np.sqrt(variance / len(misses))
        enough = np.flatnonzero((bound <= 1 - self.recall) & (misses.mean(axis=0) <= allowed))
        if not len(enough):
            return None
        shortlist = plan.k + int(enough[0])
        if plan.passes > 1 and not found.real:
            shortlist *= 2  # real queries have more of their length outside the prefix than rows do
        return replace(self._at_depth(plan, max(depth, shortlist)), shortlist=shortlist)

    def _listed_hits(self, plan: SearchPlan, length: int) -> Array:
        """Where each query's true neighbours are in its list. Stops once too many are missing."""
        found, record = self.survey, self.record.following(plan)
        statement, fetch = self.shortlist_scores(record), self.session.cursor.execute
        settings = statements.settings(record, plan.k) | statements.PLANNING
        hits = np.zeros((len(found.queries), length), bool)
        spare = found.miss_rate(self.recall) * found.expected * len(hits)
        with self.session.step(undo=True):
            self.session.run(f"SELECT {applied(settings)}")
            for number, row in enumerate(hits):
                ((scores,),) = fetch(statement, (found.queries[number], length))
                row[: len(scores)] = self._hits(scores, found.floors[number])
                if len(scores) < length and length >= found.rows:  # an exact scan takes over
                    row[:] = np.arange(length) < found.expected
                spare -= found.expected - row.sum()
                if spare < 0:
                    return hits[: number + 1]
        return hits

    def _hits(self, scores: Sequence[float], floor: float) -> Array:
        hits = np.asarray(scores) >= floor
        return np.asarray(hits & (hits.cumsum() <= self.survey.expected))

    def _trial_function(self, plan: SearchPlan, number: int) -> str:
        name = self.record.table.part(f"trial{number}")
        self.session.run(search_function.definition(self.record.following(plan), name))
        return f"SELECT id, score FROM {name}($1, $2::integer)"

    def _at_depth(self, plan: SearchPlan, depth: int) -> SearchPlan:
        return replace(plan, ef_search=min(depth, MAX_EF_SEARCH), shortlist=depth)
