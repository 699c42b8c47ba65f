"""The store picks ten of a cheap shortlist, and a cross-encoder orders them.

Needs `pip install sentence-transformers`.
"""

import itertools

import numpy as np
from beir_task import Task
from sentence_transformers import CrossEncoder

import adawidth_fast as aw

task = Task(__doc__)
store = aw.Store.build(task.docs, metric="cosine")
judge = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")

depth, k = min(500, len(store)), min(10, len(store))
rough = task.report(
    "first stage, 64 coordinates",
    lambda: aw.search(task.queries, store, depth, plan=aw.Prefix(64), threads=1),
)
best = task.report("reranked", lambda: aw.rerank(task.queries, store, rough.ids, k, threads=1))


def cross_scores(query: int) -> np.ndarray:
    return judge.predict([(task.query_texts[query], task.doc_texts[i]) for i in best.ids[query]])


queries, turn = range(len(task.queries)), itertools.cycle(range(len(task.queries)))
task.report(
    "cross-encoder on those ten",
    lambda: (np.array([cross_scores(query) for query in queries]), best.ids),
    timed=lambda: cross_scores(next(turn)),
)
