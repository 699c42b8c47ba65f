"""The demo's two-stage search, and its comparison with plain NumPy."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._util.arrays import Array
from .._util.qrels import Grades
from ..adapter import Adapter
from ..api import explain, rerank, search
from ..bench.peers import best_columns
from ..contract import Result
from ..embedding import Encoder
from ..evaluation import evaluate, recall, to_run
from ..store import Store
from ..timing import Timing, time_calls
from ..tuning.splits import QuerySample
from ..tuning.trials import Trial, fit_plans, measure
from .corpus import Function, documented_functions

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
K = 10
DEPTH = 500
FIRST_WIDTH = 64
_TOKENS = 64  # a function's name and first lines say most, and cost little to embed
_QUERIES = 1200


class Outcome(NamedTuple):
    ndcg: float
    agreement: float
    score_error: float
    bytes_read: float
    time: Timing  # for all the queries


def numpy_rerank(queries: Array, docs: Array, candidates: Array, k: int) -> Result:
    """Gather, multiply and select, a query at a time so that the gathered rows stay in cache."""
    scores = np.empty(candidates.shape, docs.dtype)
    for query, rows, out in zip(queries, candidates, scores, strict=True):
        np.dot(docs.take(rows, axis=0), query, out=out)
    top = best_columns(scores, k)
    return Result(np.take_along_axis(scores, top, 1), np.take_along_axis(candidates, top, 1))


class CodeSearch:
    def __init__(self, count: int) -> None:
        self.functions = documented_functions(count)
        if len(self.functions) < 2 * K:
            raise ValueError("this Python has no source of its standard library; use another")
        self._encoder = Encoder(MODEL, _TOKENS)
        self.docs = self._encoder.documents([function.code for function in self.functions])
        self.store = Store.build(self.docs, metric="cosine")
        identity = Adapter.identity(self.docs.shape[1])
        self._first_stage = Store.build(self.docs, adapter=identity, width=FIRST_WIDTH)

        answers = np.random.default_rng(0).permutation(len(self.docs))[:_QUERIES]
        queries = self._encoder.queries([self.functions[row].summary for row in answers])
        self.fitting = self._sample(queries[::2].copy(), answers[::2])
        self.test = self._sample(queries[1::2].copy(), answers[1::2])

    def _sample(self, queries: Array, answers: Array) -> QuerySample:
        qrels: dict[int, Grades] = {query: {row: 1} for query, row in enumerate(answers.tolist())}
        return QuerySample(queries, self._shortlist(queries), qrels)

    def _shortlist(self, queries: Array) -> Array:
        return np.asarray(search(queries, self._first_stage, min(DEPTH, len(self.docs))).ids)

    def hits(self, text: str) -> list[tuple[float, Function]]:
        query = self._encoder.queries([text])[0]
        scores, rows = rerank(query, self.store, self._shortlist(query), K)
        return [(score, self.functions[row]) for score, row in zip(scores, rows, strict=True)]

    def _ndcg(self, result: Result) -> float:
        return evaluate(to_run(result), self.test.qrels or {}, K).ndcg

    def first_stage_ndcg(self) -> float:
        return self._ndcg(search(self.test.queries, self._first_stage, K))

    def compare(self) -> dict[str, Outcome]:
        """NumPy in float32, then the store, each against float64 on the original vectors."""
        queries, candidates, _ = self.test
        truth = numpy_rerank(queries.astype(float), self.docs.astype(float), candidates, K)
        calls = {
            "NumPy, float32": partial(numpy_rerank, queries, self.docs, candidates, K),
            "adawidth, exact": partial(rerank, queries, self.store, candidates, K, threads=1),
        }
        bytes_read = (
            candidates.shape[1] * self.docs[0].nbytes,
            explain(queries, self.store, candidates, K).bytes_read.mean(),
        )
        times, outcomes = time_calls(calls), {}
        for (name, call), read in zip(calls.items(), bytes_read, strict=True):
            result = call()
            agreement = recall(result.ids, truth.ids).mean()
            error = abs(result.scores - truth.scores).max()
            outcomes[name] = Outcome(self._ndcg(result), agreement, error, read, times[name])
        return outcomes

    def try_plans(self) -> tuple[list[Trial], list[str]]:
        plans, left_out = fit_plans(self.store, self.fitting, K, 0.99)
        return measure({"closed-form": (self.store, plans)}, self.test, K), left_out
