"""Runs a program on shortlists, by whichever kernels suit their number and depth."""

from itertools import pairwise

import torch
from torch import Tensor

from .. import _core
from ..contract import Program
from .corpus import Corpus, Shortlists
from .cost import Trace
from .gates import NO_DEPTHS, Gates, team_for
from .passes import (
    Scoring,
    best_of,
    fits_a_program,
    full_pass,
    leading_count,
    live_rows,
    new_results,
)
from .routes import rank_by_routes

# Gates are a chain of waits, which only much work can hide: so many coordinates in a full pass.
_WORTH_GATING = 2**26
_WORTH_SIFTING = 2**28


def check_program(program: Program, width: int) -> None:
    """The kernels trust a program's stops and trees."""
    program.native  # noqa: B018 (building it checks the trees)
    stops = [0, *(stage.stop for stage in program.stages if stage.source != "whole"), width + 1]
    if any(earlier >= later for earlier, later in pairwise(stops)):
        raise ValueError(
            "the plan has stages that do not ascend within the documents; fit it again"
        )


def scoring_of(program: Program, corpus: Corpus) -> Scoring:
    last = program.stages[-1]
    return Scoring.whole(corpus) if last.source == "whole" else Scoring.prefix(corpus, last.stop)


def rank(
    corpus: Corpus, lists: Shortlists, k: int, program: Program, trace: Trace | None = None
) -> tuple[Tensor, Tensor]:
    if program.trees is not None:
        return rank_by_routes(corpus, lists, k, program.trees, trace)
    if program.otherwise is not None and lists.depth < program.depths[0]:
        program = program.otherwise
    gates = Gates.of(program.stages[:-1], corpus)
    if gates.factors:
        return _rank_by_margins(corpus, lists, k, program, gates, trace)
    if program.is_exact and fits_a_program(lists.depth, k) and gating_pays(corpus, lists, k, gates):
        best = new_results(lists, k)
        gates.rank(corpus, lists, best, team_for(lists), NO_DEPTHS, trace)
        return best
    if sifting_pays(corpus, lists, k, gates):
        return _rank_by_sifting(corpus, lists, k, gates, trace)
    scoring = scoring_of(program, corpus)
    if trace:
        trace.read_rows(scoring.width)
    return full_pass(corpus, lists, k, scoring)


def gating_pays(corpus: Corpus, lists: Shortlists, k: int, gates: Gates) -> bool:
    many = corpus.rows_on_host or lists.size >= max(128, 4 * k)
    return many and _beats_a_full_pass(corpus, lists, k, gates, _WORTH_GATING)


def sifting_pays(corpus: Corpus, lists: Shortlists, k: int, gates: Gates) -> bool:
    return _beats_a_full_pass(corpus, lists, k, gates, _WORTH_SIFTING)


def _beats_a_full_pass(corpus: Corpus, lists: Shortlists, k: int, gates: Gates, work: int) -> bool:
    if not gates.stops:
        return False
    if corpus.rows_on_host:
        return lists.depth > 2 * k
    cost = 1 if gates.bands else 2
    return lists.depth >= 8 * k * cost and lists.size * lists.depth * corpus.width >= work * cost


def _rank_by_sifting(
    corpus: Corpus, lists: Shortlists, k: int, gates: Gates, trace: Trace | None
) -> tuple[Tensor, Tensor]:
    """Exact gates for any depth and k. The scores of the likeliest rows set each query's floor."""
    lists.tape.abandon()
    likely = gates.first(1)._replace(factors=(_core.LIKELY_GAIN,)).sift(corpus, lists, None)
    places = likely.topk(min(k + k // 2 + 1, lists.depth), sorted=False).indices
    leaders = lists.with_candidates(lists.candidates.long().gather(1, places))
    floors, _ = full_pass(corpus, leaders, k, Scoring.whole(corpus))
    if trace:
        trace.read_rows(
            torch.zeros_like(likely, dtype=torch.int64).scatter(1, places, corpus.width)
        )
    return best_of(gates.sift(corpus, lists, floors, trace), lists, k)


def _rank_by_margins(
    corpus: Corpus, lists: Shortlists, k: int, program: Program, gates: Gates, trace: Trace | None
) -> tuple[Tensor, Tensor]:
    """Margins decide the result, so they are applied alike whatever the batch."""
    exact = Gates.of(program.otherwise.stages[:-1], corpus) if program.otherwise else None
    if fits_a_program(lists.depth, k):
        best, team = new_results(lists, k), team_for(lists)
        gates.rank(corpus, lists, best, team, program.depths, trace)
        if exact is not None:
            exact.rank(corpus, lists, best, team, program.depths, trace)
        return best

    lists.tape.abandon()
    rows = live_rows(corpus, lists)
    spared = gave_way(program, rows)[:, None]
    sums = lists.tape.empty(lists.size, lists.depth)
    for stage in range(len(gates.stops)):
        values = gates.first(stage + 1).sift(corpus, lists, None, trace, sums)
        rows = rows.where(spared | (values >= _kth_distinct(sums, k)), -1)
        lists = lists.with_candidates(rows)
    if exact is not None and exact.stops and lists.depth > program.depths[1]:
        return _rank_by_sifting(corpus, lists, k, exact, trace)
    return best_of(Gates().sift(corpus, lists, None, trace), lists, k)


def gave_way(program: Program, rows: Tensor) -> Tensor:
    """Which of these lists of live rows have a depth that the program does not vouch for."""
    depths, (fewest, most) = (rows >= 0).sum(1), program.depths
    return (depths < fewest) | (depths > most)


def _kth_distinct(values: Tensor, k: int) -> Tensor:
    """What `kernels.best.kth_best` gives, as a column."""
    depth = values.shape[1]
    for count in leading_count(depth, k, values.device), depth:
        leading = values.topk(count).values
        ranks = torch.nn.functional.pad(leading[:, 1:] < leading[:, :-1], (1, 0)).cumsum(1)
        if count == depth or ((ranks[:, -1] >= k - 1) | (leading[:, -1] == -torch.inf)).all():
            break
    return leading.where(ranks == k - 1, -torch.inf).amax(1, keepdim=True)
