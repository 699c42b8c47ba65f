"""Finds each method's cheapest settings for a recall, and times the methods against each other."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from psycopg import sql

from .._util.arrays import Array
from . import statements
from .plan import MAX_EF_SEARCH, SearchPlan, exact_rows
from .session import Session
from .survey import Survey
from .table import Table

_DEEPEST = 8000  # rows of a first pass, or 8 k if that is more
_STANDARD_ERRORS = 3
_TIMED_QUERIES = 200


@dataclass(frozen=True)
class Tuner:
    session: Session
    table: Table
    survey: Survey
    recall: float
    margin: bool = True  # without one, the recall holds for the survey's queries only

    @property
    def _allowed(self) -> float:
        return self.survey.miss_rate(self.recall) if self.margin else 1 - self.recall

    def calibrate(self, plan: SearchPlan) -> list[SearchPlan]:
        """Cheap settings of `plan`'s method that reach the recall; none if it is out of reach."""
        failed, depth = plan.k - 1, 2 * plan.k
        while (best := self._attempt(plan, depth)) is None:
            if depth == self.deepest(plan).shortlist:
                return []
            failed, depth = depth, min(2 * depth, self.deepest(plan).shortlist)
        while depth > 1.1 * failed + 1:
            middle = (failed + depth) // 2
            if found := self._attempt(plan, middle):
                best, depth = found, middle
            else:
                failed = middle
        # A better graph search leaves more misses to spend on a shorter shortlist.
        other = self._attempt(plan, depth * 5 // 4) if best.shortlist > 2 * plan.k else None
        return [best, other] if other else [best]

    def deepest(self, plan: SearchPlan) -> SearchPlan:
        return self._at_depth(plan, max(_DEEPEST, 8 * plan.k))

    def measured(self, plan: SearchPlan) -> SearchPlan:
        """`plan` with the recall that its search function gives from end to end."""
        with self.session.rolled_back():
            call = self._trial_function(plan, 0)
            recalls = [
                self._hits([score for _, score in self._search(call, query, plan.k)], floor).sum()
                for query, floor in zip(self.survey.queries, self.survey.floors, strict=True)
            ]
        return replace(plan, recall=float(np.mean(recalls)) / self.survey.expected)

    def milliseconds(self, plans: Sequence[SearchPlan]) -> list[float]:
        """Each plan's time: the 20th percentile, taking turns, so that other load counts little."""
        times: list[list[float]] = [[] for _ in plans]
        with self.session.rolled_back():
            calls = [self._trial_function(plan, number) for number, plan in enumerate(plans)]
            racing = list(range(len(plans)))
            for turn in range(_TIMED_QUERIES):
                for number in racing:
                    # Not the same query, whose rows the last plan has just brought into cache.
                    query = self.survey.queries[(turn + 97 * number) % len(self.survey.queries)]
                    start = time.perf_counter()
                    self._search(calls[number], query, plans[number].k)
                    times[number].append(time.perf_counter() - start)
                if racing and turn >= 2:  # an exact scan of a large table is soon seen to lose
                    lead = min(np.percentile(times[number], 20) for number in racing)
                    racing = [number for number in racing if min(times[number]) < 4 * lead]
        return [1000 * float(np.percentile(seconds, 20)) for seconds in times]

    def shortlist_scores(self, plan: SearchPlan) -> str:
        return statements.shortlist_scores(self.table, plan).as_string()

    def _attempt(self, plan: SearchPlan, depth: int) -> SearchPlan | None:
        """The shortest shortlist that reaches the recall when the graph is searched this deep."""
        plan, found, allowed = self._at_depth(plan, depth), self.survey, self._allowed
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
        bound = misses.mean(axis=0) + self.margin * _STANDARD_ERRORS * np.sqrt(
            variance / len(misses)
        )
        enough = np.flatnonzero((bound <= 1 - self.recall) & (misses.mean(axis=0) <= allowed))
        if not len(enough):
            return None
        shortlist = plan.k + int(enough[0])
        if plan.passes > 1 and not found.real:
            shortlist *= 2  # real queries have more of their length outside the prefix than rows do
        return replace(self._at_depth(plan, max(depth, shortlist)), shortlist=shortlist)

    def _listed_hits(self, plan: SearchPlan, length: int) -> Array:
        """Where each query's true neighbours are in its list. Stops once too many are missing."""
        found, statement = self.survey, self.shortlist_scores(plan)
        hits = np.zeros((len(found.queries), length), bool)
        spare = self._allowed * found.expected * len(hits)
        with self.session.rolled_back():
            self.session.set_locally(statements.settings(plan, plan.k) | statements.PLAN_ONCE)
            for number, row in enumerate(hits):
                (scores,) = self._search(statement, found.queries[number], length)[0]
                row[: len(scores)] = self._hits(scores, found.floors[number])
                if len(scores) < length and length >= found.rows:  # an exact scan takes over
                    row[:] = np.arange(length) < found.expected
                spare -= found.expected - row.sum()
                if spare < 0:
                    return hits[: number + 1]
        return hits

    def _hits(self, scores: Sequence[float], floor: float) -> Array:
        hits = np.asarray(scores) >= floor
        counted: Array = hits & (hits.cumsum() <= self.survey.expected)
        return counted

    def _trial_function(self, plan: SearchPlan, number: int) -> str:
        name = sql.Identifier(self.table.schema, self.table.part(f"trial{number}"))
        self.session.run(statements.search_function(self.table, plan, name))
        return statements.call(name)

    def _search(self, statement: str, query: Array, k: int) -> list[Any]:
        return self.session.cursor.execute(statement, (query, k)).fetchall()

    def _at_depth(self, plan: SearchPlan, depth: int) -> SearchPlan:
        few = exact_rows(self.survey.rows, depth)
        return replace(plan, ef_search=min(depth, MAX_EF_SEARCH), shortlist=depth, exact_rows=few)
